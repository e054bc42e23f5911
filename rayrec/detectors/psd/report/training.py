"""The bar's training report, in the order in which it is read."""

from rayrec.core.contract import TrainingRecord
from rayrec.core.page import Paragraph, Section
from rayrec.detectors.psd.bar import passes_paper_cuts
from rayrec.detectors.psd.methods.evaluation import scored_rows
from rayrec.detectors.psd.quality.model_summary import light_of, model_warnings
from rayrec.detectors.psd.report.along_bar import along_bar_section
from rayrec.detectors.psd.report.comparison import comparison_section
from rayrec.detectors.psd.report.outliers import outlier_sections
from rayrec.detectors.psd.report.ratio import ratio_section
from rayrec.detectors.psd.report.selection import bar_section, selection_section
from rayrec.detectors.psd.report.study import Study
from rayrec.detectors.psd.settings import BarTrain

FEWEST_TEST_EVENTS = 5
TRUTH = {
    "tracker": "True positions come from the tracker, so its errors are part of every deviation.",
    "run_table": "True positions come from the run table, so the beam's own width is part of every deviation "
    "and of `x_sigma`.",
    "column": "True positions come from the `x` column of the DAQ files.",
}


def training_sections(settings: BarTrain, record: TrainingRecord) -> list[Section]:
    scored = passes_paper_cuts(scored_rows(record.sample)).sum() >= FEWEST_TEST_EVENTS
    sections = [_summary(settings, record, scored)]
    if scored:
        study = Study(record)
        sections += [comparison_section(study), along_bar_section(study), *outlier_sections(study)]
    if "ratio" in record.model.methods:
        sections.append(ratio_section(record))
    return [*sections, bar_section(record), selection_section(settings, record)]


def _summary(settings: BarTrain, record: TrainingRecord, scored: bool) -> Section:
    model, sample = record.model, record.sample
    name, (low, high) = model.methods[0], light_of(model).scanned
    blocks = [Paragraph(f"{text[0].upper()}{text[1:]}.", warning=True) for text in model_warnings(model)]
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
    selected = sum(tally.cuts.events_out for tally in record.runs.values())
    data = (
        f"The scan runs from x = {low:.4g} to {high:.4g} mm. Its {selected:,} selected events are split "
        f"{':'.join(f'{share:g}' for share in settings.split)} into training, validation and test sets, "
        f"with {sample.train_rows:,} for training. {TRUTH[settings.truth]}"
    )
    paper = "“The paper” is Position reconstruction using deep learning for the HERD PSD beam test."
    return Section("Summary", [*blocks, Paragraph(f"{data} {paper}")])
