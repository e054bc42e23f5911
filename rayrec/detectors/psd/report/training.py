"""The bar's training report, in the order in which it is read."""

from dataclasses import replace

from rayrec.core.contract import TrainingRecord
from rayrec.core.page import PageBlock, Paragraph, Section, Table
from rayrec.detectors.psd.plane import Plane, bar_models
from rayrec.detectors.psd.quality.model_summary import coverage, light_of, model_warnings
from rayrec.detectors.psd.report import charge
from rayrec.detectors.psd.report.along_bar import along_bar_section
from rayrec.detectors.psd.report.bar import bar_section
from rayrec.detectors.psd.report.comparison import comparison_section
from rayrec.detectors.psd.report.outliers import outlier_sections
from rayrec.detectors.psd.report.plane import BarStudy, plane_sections
from rayrec.detectors.psd.report.ratio import ratio_section
from rayrec.detectors.psd.report.selection import selection_section
from rayrec.detectors.psd.report.study import Study
from rayrec.detectors.psd.selection.rows import passes_paper_cuts
from rayrec.detectors.psd.settings import BarTrain

MOST_WARNINGS = 12
FEWEST_TEST_EVENTS = 5
TRUTH = {
    "tracker": "True positions come from the tracker, so its errors are part of every deviation.",
    "run_table": "True positions come from the run table, so the beam's own width is part of every deviation "
    "and of `x_sigma`.",
    "column": "True positions come from the `x` column of the DAQ files.",
}


def training_sections(settings: BarTrain, record: TrainingRecord) -> list[Section]:
    plane, model = Plane.from_layout(record.model.layout), record.model
    scored = passes_paper_cuts(record.sample.test).sum() >= FEWEST_TEST_EVENTS and bool(model.metrics)
    if plane.is_mapped:
        return [_summary(settings, plane, record, scored), *plane_sections(record), selection_section(settings, record)]
    own = BarStudy(plane.bars[0], model, record.sample)
    record = replace(record, sample=own.sample)
    sections = [_summary(settings, plane, record, scored)]
    if scored:
        study = Study(record)
        sections += [comparison_section(study), along_bar_section(study), *outlier_sections(study)]
    response = Table("response", charge.RESPONSE_CAPTION, [charge.response_row(own.bar, model)])
    sections.append(charge.charge_section(own.before, own.after, [response]))
    if "ratio" in model.methods:
        sections.append(ratio_section(record))
    return [*sections, bar_section(model), selection_section(settings, record)]


def _summary(settings: BarTrain, plane: Plane, record: TrainingRecord, scored: bool) -> Section:
    model, sample, name = record.model, record.sample, record.model.methods[0]
    blocks: list[PageBlock] = []
    if scored:
        figures = model.metrics[name]
        result = (
            f"`{name}` gives {figures['ok']:.1%} of the test events the status `ok`. Of those, 68% lie within "
            f"{figures['half_width_68_mm']:.3g} mm of the true position and {figures['within_1_sigma']:.1%} within "
            f"their own `x_sigma`; the RMS deviation is {figures['rms_mm']:.3g} mm."
        )
        blocks.append(Paragraph(result))
    else:
        blocks.append(Paragraph("There are too few test events to measure the accuracy.", warning=True))
    warnings = [f"{text[0].upper()}{text[1:]}." for text in model_warnings(model)]
    blocks += [Paragraph(text, warning=True) for text in warnings[:MOST_WARNINGS]]
    if len(warnings) > MOST_WARNINGS:
        blocks.append(Table("model_warnings", "All that the model warns of.", [{"warning": text} for text in warnings]))
    if plane.is_mapped:
        scan = f"{len(bar_models(model))} of {len(plane.bars)} bars are trained."
    else:
        (low, high), covered = light_of(model).scanned, coverage(plane.bars[0], model)
        scan = f"The scan runs from x = {low:.4g} to {high:.4g} mm, and covers {covered:.0%} of the bar."
    selected = sum(tally.cuts.events_out for tally in record.runs.values())
    data = (
        f"{scan} The {selected:,} selected events are split {':'.join(f'{share:g}' for share in settings.split)} into "
        f"training, validation and test sets, with {sample.train_rows:,} hits for training. {TRUTH[settings.truth]}"
    )
    paper = "“The paper” is Position reconstruction using deep learning for the HERD PSD beam test."
    return Section("Summary", [*blocks, Paragraph(f"{data} {paper}")])
