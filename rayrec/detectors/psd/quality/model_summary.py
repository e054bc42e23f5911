"""What a trained model has to say for itself, in the terminal and at the head of its report."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rayrec.core.method import Model
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.curves import interpolate
from rayrec.detectors.psd.calibration.light import LightModel
from rayrec.detectors.psd.calibration.spectrum import Spectrum
from rayrec.detectors.psd.calibration.timing import Timing
from rayrec.detectors.psd.methods.fitting import is_baseline
from rayrec.detectors.psd.plane import Plane, bar_models

UNINFORMATIVE_RMS = 0.6
"""An RMS above this share of a blind guess's is little better than that guess."""
MOST_CLAMPED, LEAST_OK_SHARE = 0.25, 0.7
"""A baseline fails if it clamps more events than the first, or has under the second share of the best's `ok` ones."""
LEAST_COVERED = 0.9


def model_summary(model: Model) -> list[str]:
    plane, calibration, bars = Plane.from_layout(model.layout), model.calibration, bar_models(model)
    lines = []
    if calibration["truth"] == "tracker" and any(limits := [calibration["max_chi2"], *calibration["max_slope"]]):
        lines.append(f"Track limits: {_listed(('chi2', 'slope in x', 'slope in y'), limits)}")
    covered = [coverage(bar, own) for bar, own in bars.items()]
    if plane.is_mapped:
        return [*lines, f"Trained {len(bars)} of {len(plane.bars)} bars, each over {min(covered):.0%} or more of it"]
    low, high = light_of(model).scanned
    sense = "below" if calibration.get("polarity", 1) < 0 else "above"
    lines.insert(0, f"Thresholds {sense} the pedestals: {_listed(plane.channels, calibration['thresholds'])}")
    return [*lines, f"Trained from x = {low:.4g} to {high:.4g} mm, which covers {covered[0]:.0%} of the bar"]


def coverage(bar: Bar, model: Model) -> float:
    """The share of the bar, between its ends, in which hits can be `ok`."""
    light = light_of(model)
    ends = np.array(bar.ends or [min(*bar.positions, light.scanned[0]), max(*bar.positions, light.scanned[1])])
    return float(np.ptp(light.reach.clip(*ends)) / np.ptp(ends))


def _listed(names: Sequence[str], limits: Sequence[float | None]) -> str:
    shown = ("none" if limit is None else f"{limit:.3g}" for limit in limits)
    return ", ".join(f"{name} {text}" for name, text in zip(names, shown, strict=True))


def light_of(model: Model) -> LightModel:
    """Of the model of one bar, as are the next two."""
    return LightModel.from_state(model.fits[model.methods[0]].state)


def spectrum_of(model: Model) -> Spectrum:
    return Spectrum.from_state(model.fits[model.methods[0]].state)


def timing_of(model: Model) -> Timing | None:
    return Timing.from_state(model.fits[model.methods[0]].state)


def failed_baselines(model: Model) -> dict[str, str]:
    """For the model of one bar, how each baseline fails that is no fair comparison there."""
    most_ok, failed = max((figures["ok"] for figures in model.metrics.values()), default=0), {}
    for name, figures in model.metrics.items():
        if figures.get("clamped", 0) > MOST_CLAMPED:
            failed[name] = f"it puts {figures['clamped']:.0%} of the test events at the ends of its curves"
        elif is_baseline(name) and figures["ok"] < LEAST_OK_SHARE * most_ok:
            failed[name] = f"its position fits the light in only {figures['ok']:.0%} of the test events"
    return failed


def model_warnings(model: Model) -> list[str]:
    """What several bars have in common, but for its figures, is said once."""
    alike = defaultdict(list)
    for bar, own in bar_models(model).items():
        for text in _bar_warnings(bar, own):
            alike[re.sub(r"[0-9.]+(%| mm)", "", text)].append((bar, text))
    return [
        bar.label + text + f" (likewise {', '.join(other.name for other, _ in others)})" * bool(others)
        for (bar, text), *others in alike.values()
    ]


def _bar_warnings(bar: Bar, model: Model) -> list[str]:
    light = light_of(model)
    warnings = [
        f"`{name}` fails here, and is no fair comparison: {how}" for name, how in failed_baselines(model).items()
    ]
    if (covered := coverage(bar, model)) < LEAST_COVERED:
        warnings.append(
            f"the scan covers only {covered:.0%} of the bar; a hit that could be from the rest will be `out_of_range`. "
            "If none can be, say so with bar.ends"
        )
    if bar.times and not timing_of(model):
        warnings.append("the times say nothing about position, and are not used")
    ranges = dict(zip(bar.names, model.calibration.get("gain_ranges", ()), strict=False))
    if unrelated := [name for name in bar.low_gain if not ranges[name]]:
        warnings.append(f"the low gain of {', '.join(unrelated)} does not follow its high gain, and is not used")
    if swapped := _swapped_pairs(bar, light):
        warnings.append(
            f"channels look swapped left for right ({'; '.join(swapped)}): each gets more light as the beam moves away "
            "from it. The model follows the true positions as given, so check that these run the same way as "
            "bar.channels, and check `columns`"
        )
    fair = [figures["rms_mm"] for name, figures in model.metrics.items() if name not in failed_baselines(model)]
    best, guess = min(fair or [own["rms_mm"] for own in model.metrics.values()], default=np.nan), light.spread[0]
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
