"""The training report of a plane: the bars compared, and a page for each."""

from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from rayrec.core.arrays import Array, Json, column
from rayrec.core.contract import TrainingRecord
from rayrec.core.method import Model
from rayrec.core.page import Link, PageBlock, Paragraph, Plot, Section, Table
from rayrec.core.split import Sample
from rayrec.detectors.psd.answer import Answer
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.evaluation import MOST_TEST_EVENTS, Residuals
from rayrec.detectors.psd.plane import Plane, bar_models, calibration_of
from rayrec.detectors.psd.quality.model_summary import failed_baselines
from rayrec.detectors.psd.quality.tally import crossings, map_limits
from rayrec.detectors.psd.report import along_bar, charge, drawing
from rayrec.detectors.psd.report.bar import channel_table, draw_sharing
from rayrec.detectors.psd.report.drawing import GUIDE_LINE, MARKERS, TRUE_X, WIDTH, letter, panels
from rayrec.detectors.psd.selection.rows import sample_of, signals_of

COMPARED = ("68% half-width (mm)", "status ok (%)", "attenuation length (mm)", "light yield (photoelectrons)")
MOST_BARS_NAMED = 24
PROFILE_POINTS = 12


class BarStudy:
    """`found` has each method's answers for the test hits; `rows` and `seen` the default's, with validation too."""

    def __init__(self, bar: Bar, model: Model, sample: Sample) -> None:
        self.bar, self.model, self.sample = bar, model, sample_of(bar, model.calibration, sample)
        self._test = self.sample.test.slice(0, MOST_TEST_EVENTS)
        self.rows = pa.concat_tables([self._test, self.sample.validation.slice(0, MOST_TEST_EVENTS)])
        self.seen = Residuals.of(model, model.methods[0], self.rows)
        self.after = self.seen.light[self.seen.is_ok]
        self.before = charge.uncorrected(model, signals_of(self.rows)[:, self.seen.is_ok], self.after)

    @cached_property
    def found(self) -> dict[str, Residuals]:
        return {name: Residuals.of(self.model, name, self._test) for name in self.model.methods}

    @property
    def page(self) -> str:
        return f"Bar {self.bar.name}"


def plane_sections(record: TrainingRecord) -> list[Section]:
    plane = Plane.from_layout(record.model.layout)
    studies = {bar.name: BarStudy(bar, own, record.sample) for bar, own in bar_models(record.model).items()}
    rows = [_bar_row(bar, studies.get(bar.name), record.model) for bar in plane.bars]
    caption = f"Each bar, by `{record.model.methods[0]}` on its test hits with status `ok`. {charge.RESPONSE_CAPTION}"
    blocks: list[PageBlock] = [
        Table("bars", caption, rows),
        Plot("bars_compared", "The same, side by side.", partial(_draw_bars, rows), (WIDTH, 4.6)),
        _methods_table("methods", list(studies.values())),
    ]
    if (limits := map_limits(plane)) and (places := _crossings(plane, list(studies.values()))).size:
        counts = np.histogram2d(places[0], places[1], drawing.bins_for(places.shape[1] // 16), limits)[0]
        blocks.append(drawing.hit_map(counts, limits, "test and validation events"))
    before, after = (
        np.concatenate([getattr(study, when) for study in studies.values()]) for when in ("before", "after")
    )
    return [Section("Bars compared", blocks), charge.charge_section(before, after, []), *map(_page, studies.values())]


def _bar_row(bar: Bar, study: BarStudy | None, model: Model) -> Json:
    if study is None:
        return {"bar": bar.name, "not trained": calibration_of(model.calibration, bar)["failure"]}
    row: Json = {"bar": Link(bar.name, study.page), "training hits": study.sample.train_rows}
    if figures := study.model.metrics.get(model.methods[0]):
        row |= {"68% half-width (mm)": figures["half_width_68_mm"], "RMS (mm)": figures["rms_mm"]}
        row |= {"within x_sigma (%)": 100 * figures["within_1_sigma"], "status ok (%)": 100 * figures["ok"]}
    return row | charge.response_row(bar, study.model)


def _methods_table(name: str, studies: list[BarStudy]) -> Table:
    """On the bars where no baseline fails, unless that is none."""
    fair = [study for study in studies if not failed_baselines(study.model)]
    methods = [n for n in studies[0].found if fair or not any(n in failed_baselines(s.model) for s in studies)]
    found = {method: Residuals.joined([study.found[method] for study in fair or studies]) for method in methods}
    rows = [
        {"method": method} | along_bar.estimates(own[own.is_ok]) for method, own in found.items() if own.is_ok.any()
    ]
    left_out = " Where a baseline fails, it or its bar is left out." * (len(fair) < len(studies))
    return Table(name, f"The methods, on the test hits that each calls `ok`.{left_out}", rows)


def _crossings(plane: Plane, studies: list[BarStudy]) -> Array:
    keys = np.unique(np.concatenate([column(study.rows, "key") for study in studies]))
    rows = [np.searchsorted(keys, column(study.rows, "key")) for study in studies]
    answers = [Answer(s.seen.x, s.seen.sigma, s.seen.light, s.seen.status) for s in studies]
    return crossings(Plane(tuple(study.bar for study in studies)), len(keys), rows, answers)


def _draw_bars(rows: list[Json], figure: Figure) -> None:
    names, step = [str(getattr(row["bar"], "text", row["bar"])) for row in rows], len(rows) // MOST_BARS_NAMED + 1
    for axes, heading in zip(panels(figure, 4, 2, sharex=True), COMPARED, strict=True):
        axes.plot([np.nan if row.get(heading) is None else row[heading] for row in rows], "o", markersize=3)
        axes.set_title(heading[0].upper() + heading[1:], loc="left")
        axes.set_xticks(range(0, len(rows), step), names[::step], rotation=90 * (len(rows) > 8))


def _page(study: BarStudy) -> Section:
    bar, name = study.bar, study.bar.name
    place = f"It lies along {bar.axis}, {bar.centre:g} mm from that axis. Positions on this page are along the bar."
    caption = (
        "(a) How the light is shared, with the scatter of single hits. (b) The light of hits with status `ok`, before "
        "and after its correction. (c, d) Their bias and resolution, with statistical errors."
    )
    blocks: list[PageBlock] = [Paragraph(place), _methods_table(f"bar_{name}_methods", [study])]
    if len(study.after) >= charge.FEWEST_EVENTS:
        blocks.append(Plot(f"bar_{name}", caption, partial(_draw_bar, study), (WIDTH, 5.0)))
    return Section(study.page, [*blocks, channel_table(f"bar_{name}_channels", study.model)], study.page)


def _draw_bar(study: BarStudy, figure: Figure) -> None:
    sharing, spectrum, bias, resolution = grid = panels(figure, 4, 2)
    draw_sharing(sharing, study.model)
    charge.draw_spectrum(spectrum, study.before, study.after)
    ok = study.seen[study.seen.is_ok]
    parts = [ok[own] for own in np.array_split(np.argsort(ok.true_x), min(PROFILE_POINTS, len(ok) // 10))]
    x = [np.median(part.true_x) for part in parts]
    for axes, estimate, label in (
        (bias, Residuals.bias, "Bias"),
        (resolution, Residuals.half_width_68, "68% half-width"),
    ):
        values, errors = zip(*map(estimate, parts), strict=True)
        axes.errorbar(x, values, errors, **MARKERS)
        axes.set(xlabel=TRUE_X, ylabel=f"{label} (mm)")
    bias.axhline(0, **GUIDE_LINE)
    resolution.set_ylim(0, None)
    letter(grid, ("Sharing", "Spectrum", "Bias", "Resolution"))
