"""The report and the figures of an evaluation of bars."""

import numpy as np

from rayrec.core.arrays import Array, Json, column
from rayrec.core.contract import EvaluationRecord, Scorecard
from rayrec.core.page import PageBlock, Paragraph, Section, Table
from rayrec.detectors.psd.answer import Status
from rayrec.detectors.psd.methods.evaluation import Estimate, Residuals
from rayrec.detectors.psd.plane import Plane
from rayrec.detectors.psd.quality.scoring import ANSWERS
from rayrec.detectors.psd.report import along_bar
from rayrec.detectors.psd.report.study import cells, percent
from rayrec.detectors.psd.report.training import TRUTH
from rayrec.detectors.psd.settings import BarEvaluate
from rayrec.detectors.psd.statistics import centre_and_width, groups

WRONG_SIGMAS = 4
PROFILE_POINTS, FEWEST_AT_A_POINT = 24, 50
HEADINGS = {
    "ok_percent": "status ok (%)",
    "bias_mm": "bias (mm)",
    "rms_mm": "RMS (mm)",
    "half_width_68_mm": "68% half-width (mm)",
    "within_1_sigma_percent": "within x_sigma (%)",
    "pull_width": "pull width",
    "wrong_percent": "ok and wrong (%)",
}


def scorecard(settings: BarEvaluate, record: EvaluationRecord) -> Scorecard:
    rows, names = record.rows, list(record.contenders)
    assert rows is not None
    true_x, plane = column(rows, "true_x"), Plane.from_layout(record.contenders[names[0]].model.layout)
    found = {
        name: Residuals(true_x, *(column(rows, f"{k} {part}") for part in ANSWERS)) for k, name in enumerate(names)
    }
    parts: dict[str, dict[int | str, Array]] = {
        "run": {int(column(rows, "run")[own[0]]): own for own in groups(column(rows, "run"))}
    }
    if plane.is_mapped:
        parts["bar"] = {plane.bars[column(rows, "bar")[own[0]]].name: own for own in groups(column(rows, "bar"))}

    figures: Json = {name: _as_json(own) | {"statuses": _statuses(own)} for name, own in found.items()}
    caption = (
        f"{len(rows):,} hits with light and a true position. Bias, resolution and pulls are of those with status `ok`. "
        f"A hit is wrong if it is off by over {WRONG_SIGMAS} × `x_sigma`. Errors are statistical."
    )
    blocks: list[PageBlock] = [Table("accuracy", caption, [{"model": n} | _as_row(own) for n, own in found.items()])]
    blocks.append(Paragraph(TRUTH[settings.truth]))
    if changes := {name: _against(found[names[0]], found[name]) for name in names[1:]}:
        caption = f"Against {names[0]}, on the same hits. Those that both call `ok` give the change in resolution."
        blocks.append(Table("changes", caption, [{"model": name} | own for name, own in changes.items()]))
        figures = {
            name: own | ({"against_first": changes[name]} if name in changes else {}) for name, own in figures.items()
        }
    tables: list[PageBlock] = []
    for kind, members in parts.items():
        split = [(part, name, own[hits]) for part, hits in members.items() for name, own in found.items()]
        tables.append(
            Table(f"by_{kind}", f"By {kind}.", [{kind: p, "model": n, **_as_row(own)} for p, n, own in split])
        )
        for part, name, own in split:
            figures[name].setdefault(f"by_{kind}", {})[part] = _as_json(own)
    sections = [Section("Summary", blocks), Section("Along the bar", along_bar.profile_blocks(found, _points(true_x)))]
    summary = [
        f"{name}: " + ", ".join(f"{k} {v[0]:.4g}" for k, v in _figures(own).items()) for name, own in found.items()
    ]
    return Scorecard({"models": figures}, summary, [*sections, Section("In detail", tables)])


def _figures(found: Residuals) -> dict[str, Estimate]:
    ok = found[found.is_ok]
    figures = {"ok_percent": percent(found.is_ok)}
    if len(ok) > 1:
        width = centre_and_width(ok.pulls)[1]
        figures |= {"bias_mm": ok.bias(), "rms_mm": ok.rms(), "half_width_68_mm": ok.half_width_68()}
        # A width from the median deviation has 1.65 times the error of one from the RMS.
        figures |= {
            "within_1_sigma_percent": percent(ok.within(ok.sigma)),
            "pull_width": (width, 1.17 * width / len(ok) ** 0.5),
        }
    return figures | {"wrong_percent": percent(found.is_ok & ~found.within(WRONG_SIGMAS * found.sigma))}


def _as_json(found: Residuals) -> Json:
    return {"hits": len(found)} | {
        name: {"value": value, "error": error} for name, (value, error) in _figures(found).items()
    }


def _as_row(found: Residuals) -> Json:
    return {"hits": len(found)} | cells({HEADINGS[name]: estimate for name, estimate in _figures(found).items()})


def _statuses(found: Residuals) -> dict[str, int]:
    return {Status(code).name: int(count) for code, count in enumerate(np.bincount(found.status)) if count}


def _against(first: Residuals, other: Residuals) -> Json:
    """The RMS's change has the error of the hit-by-hit differences, which is far less than that of either RMS."""
    both = first.is_ok & other.is_ok
    row: Json = {
        "ok gained": int(np.sum(other.is_ok & ~first.is_ok)),
        "ok lost": int(np.sum(first.is_ok & ~other.is_ok)),
    }
    if both.sum() > 1:
        before, after = first[both], other[both]
        error = (
            np.std(after.errors**2 - before.errors**2) / np.sqrt(both.sum()) / (before.rms()[0] + after.rms()[0] or 1)
        )
        row |= cells({"change in RMS (mm)": (after.rms()[0] - before.rms()[0], float(error))})
        row |= {"closer (%)": 100 * float(np.mean(abs(after.errors) < abs(before.errors)))}
    return row


def _points(true_x: Array) -> list[Array]:
    """The set positions, where there are few; or else slices with as many hits each."""
    if len(np.unique(true_x)) <= 2 * PROFILE_POINTS:
        return groups(true_x)
    return np.array_split(np.argsort(true_x), np.clip(len(true_x) // FEWEST_AT_A_POINT, 1, PROFILE_POINTS))
