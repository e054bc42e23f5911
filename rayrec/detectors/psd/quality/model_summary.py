"""What a trained model has to say for itself, in the terminal and at the head of its report."""

from collections.abc import Sequence

import numpy as np

from rayrec.core.method import Model
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.curves import interpolate
from rayrec.detectors.psd.calibration.light import LightModel

UNINFORMATIVE_RMS = 0.6
"""An RMS above this share of a blind guess's is little better than that guess."""


def model_summary(model: Model) -> list[str]:
    bar, calibration = Bar.from_layout(model.layout), model.calibration
    lines = [f"Thresholds above the pedestals: {_listed(bar.names, calibration['thresholds'])}"]
    if calibration["truth"] == "tracker":
        limits = [calibration["max_chi2"], *calibration["max_slope"]]
        lines.append(f"Track limits: {_listed(('chi2', 'slope in x', 'slope in y'), limits)}")
    low, high = light_of(model).scanned
    lines.append(f"Trained from x = {low:.4g} to {high:.4g} mm")
    return lines


def _listed(names: Sequence[str], limits: Sequence[float | None]) -> str:
    shown = ("none" if limit is None else f"{limit:.3g}" for limit in limits)
    return ", ".join(f"{name} {text}" for name, text in zip(names, shown, strict=True))


def light_of(model: Model) -> LightModel:
    return LightModel.from_state(model.fits[model.methods[0]].state)


def model_warnings(model: Model) -> list[str]:
    light, warnings = light_of(model), []
    if swapped := _swapped_pairs(Bar.from_layout(model.layout), light):
        warnings.append(
            f"channels look swapped left for right ({'; '.join(swapped)}): each gets more light as the beam moves away "
            "from it. The model follows the true positions as given, so check that these run the same way as "
            "bar.channels, and check `columns`"
        )
    best, guess = min((figures["rms_mm"] for figures in model.metrics.values()), default=np.nan), light.spread[0]
    if best > UNINFORMATIVE_RMS * guess:
        warnings.append(
            f"these amplitudes say little about position: the best method's RMS is {best:.3g} mm, "
            f"and always answering the mean position would give {guess:.3g} mm"
        )
    return warnings


def _swapped_pairs(bar: Bar, light: LightModel) -> list[str]:
    """Between two channels, the light moves to the one that the beam approaches."""
    backwards = []
    for left, right in bar.pairs:
        ends = np.array([bar.positions[left], bar.positions[right]]).clip(*light.scanned)
        means, widths = (interpolate(curves[[left, right]], light.grid, ends) for curves in (light.means, light.widths))
        # In units of one event's scatter, so that a bar with no sense of position raises no alarm.
        moved = np.diff(means, axis=1)[:, 0] / widths.mean(axis=1)
        if moved[0] > 1 and moved[1] < -1:
            backwards.append(f"{bar.names[left]} and {bar.names[right]}")
    return backwards
