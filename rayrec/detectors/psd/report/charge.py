"""The light that the position is for: attenuation, light yield, and the charge spectrum with its peaks."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayrec.core.arrays import Array, Json
from rayrec.core.method import Model
from rayrec.core.page import PageBlock, Paragraph, Plot, Section, Table
from rayrec.core.statistics import Gaussian, fit_gaussian
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.spectrum import charge_peaks
from rayrec.detectors.psd.quality.model_summary import coverage, light_of, spectrum_of, timing_of
from rayrec.detectors.psd.report.drawing import WIDTH, letter, panels
from rayrec.detectors.psd.report.study import cells
from rayrec.detectors.psd.statistics import nearest_of

FEWEST_EVENTS = 30
BIRKS, HALOS, FEWEST_FOR_HALO = np.r_[0, np.geomspace(1e-4, 0.3, 400)], np.linspace(0, 0.7, 36), 5
USUAL_BIRKS, MOST_MISSING = 0.01, 24
SPECTRUM_STEP = 0.02


def response_row(bar: Bar, model: Model) -> Json:
    """What one bar's model says of the bar itself."""
    light, timing = light_of(model), timing_of(model)
    middle = light.scanned.mean(keepdims=True)
    means, variances = light.amplitudes(middle)
    length = light.attenuation(bar).length
    row = {
        "scanned (%)": 100 * coverage(bar, model),
        "attenuation length (mm)": length if np.isfinite(length) else None,
        "light yield (signal)": float((means**2 / light.scale).sum() * np.exp(spectrum_of(model).most_probable[0])),
        # √N scatters by 1/2, whatever N is.
        "light yield (photoelectrons)": float((means**2 / variances).sum() / 4),
    }
    if timing:
        variance = (timing.variance[0] / means**2 + timing.variance[1])[:, 0]
        sigma = float(np.sqrt(variance[np.isfinite(variance)].mean()))
        row |= {"signal speed (mm per time)": float(1 / timing.slowness[0]), "σ of one time": sigma}
    return row


RESPONSE_CAPTION = (
    "The attenuation length is that far from a sensor. The light yield is the sum over the sensors for a singly "
    "charged particle in the middle of the scan; in photoelectrons it is what the scatter implies: a lower bound."
)


def uncorrected(model: Model, signals: Array, light: Array) -> Array:
    """The events' total light, on the scale of their corrected `light`."""
    total = np.exp(light_of(model).features(signals)[-1])
    return np.asarray(total * np.median(light / total)) if len(total) else total


def birks_light(charge: Array, saturation: Array | float, halo: Array | float = 0.0) -> Array:
    """Birks' law for a deposit that grows as Z², against a singly charged particle's light.

    The share `halo` of it is carried off the track by delta rays, and does not saturate.
    """
    return np.asarray(charge**2 * (halo + (1 - halo) / (1 + saturation * (charge**2 - 1))))


def fit_birks(peaks: Array) -> tuple[list[int], tuple[float, float]]:
    """Each peak's charge, and the saturation and halo, for peaks whose first is of charge 1. Charges may be missing.

    Real scintillators follow the law only roughly, so each peak is counted on from the last, by the fit so far.
    """
    charges, law, logs = [1], (USUAL_BIRKS, 0.0), np.log(peaks)
    for count in range(2, len(peaks) + 1):
        steps = np.log(birks_light(charges[-1] + np.arange(MOST_MISSING + 2), *law))
        charges.append(charges[-1] + 1 + int(abs(steps[1:] - steps[0] - (logs[count - 1] - logs[count - 2])).argmin()))
        trials = np.array(np.meshgrid(BIRKS, HALOS if count >= FEWEST_FOR_HALO else 0)).reshape(2, -1, 1)
        best = (np.log(birks_light(np.array(charges), *trials)) - logs[:count]).var(axis=1).argmin()
        law = (float(trials[0, best, 0]), float(trials[1, best, 0])) if count > 2 or count == len(peaks) else law
    return charges, law


@dataclass(frozen=True)
class ChargePeak:
    charge: int
    before: Gaussian
    after: Gaussian


def fit_charges(before: Array, after: Array) -> tuple[list[ChargePeak], tuple[float, float]]:
    """A Gaussian for the core of each peak, of the same events before and after the correction; and Birks' law."""
    peaks = charge_peaks(np.log(after))
    nearest = nearest_of(peaks, np.log(after))
    members = [own for peak in range(len(peaks)) if (own := nearest == peak).sum() >= FEWEST_EVENTS] or [after > 0]
    fits = [(fit_gaussian(before[own]), fit_gaussian(after[own])) for own in members]
    charges, law = fit_birks(np.array([fit.mean for _, fit in fits]))
    return [ChargePeak(int(charge), *fit) for charge, fit in zip(charges, fits, strict=True)], law


def charge_section(before: Array, after: Array, first: list[PageBlock]) -> Section:
    """From the light of events with status `ok`."""
    if len(after) < FEWEST_EVENTS:
        return Section("Light and charge", first)
    peaks, law = fit_charges(before, after)
    rows = [_peak_row(peak, law) for peak in peaks]
    spectrum = (
        f"The light of {len(after):,} test and validation hits with status `ok`, before and after its correction for "
        "position, with a Gaussian fitted to the core of each peak. The lowest peak is taken for charge 1."
    )
    table = "The peaks. A resolution in charge is σ over the slope of Birks' law there, in units of e."
    draw = partial(_draw_charges, before, after, peaks, law)
    blocks: list[PageBlock] = [
        Plot("charge_spectrum", spectrum, draw, (WIDTH, 3.1)),
        Table("charge_peaks", table, rows),
    ]
    birks = (
        "Birks' law with a halo, light = Z² (h + (1 − h) / (1 + k (Z² − 1))), fits the peaks best with "
        f"k = {law[0]:.3g} and h = {law[1]:.2g}. With under {FEWEST_FOR_HALO} peaks, h is held at 0."
    )
    return Section("Light and charge", [*first, *blocks, *([Paragraph(birks)] if len(peaks) > 1 else [])])


def _peak_row(peak: ChargePeak, law: tuple[float, float]) -> Json:
    slope = peak.after.mean * np.diff(np.log(birks_light(peak.charge + np.array([-0.01, 0.01]), *law)))[0] / 0.02
    row: Json = {"charge": peak.charge, "hits": round(peak.after.entries)}
    estimates = {"light": (peak.after.mean, peak.after.sigma / np.sqrt(peak.after.entries))}
    for when, fit in (("before", peak.before), ("after", peak.after)):
        width = 100 * fit.sigma / fit.mean
        estimates[f"width {when} (%)"] = width, width / np.sqrt(2 * fit.entries)
    return (
        row | cells(estimates) | {"σ of Z before": peak.before.sigma / slope, "σ of Z after": peak.after.sigma / slope}
    )


def draw_spectrum(axes: Axes, before: Array, after: Array) -> Array:
    """Gives the bins' edges."""
    low, high = np.log(np.quantile(after, [0.002, 0.998])) + np.array([-0.2, 0.3])
    step = SPECTRUM_STEP * (1 if len(after) > 5000 else 2)
    edges: Array = np.exp(np.arange(low, high + step, step))
    axes.stairs(np.histogram(before, edges)[0], edges, fill=True, color="0.8", label="Before")
    axes.stairs(np.histogram(after, edges)[0], edges, color="C0", label="After")
    axes.set(xscale="log", xlabel="Light", ylabel=f"Hits / {step:.0%} in light")
    axes.legend()
    return edges


def _draw_charges(
    before: Array, after: Array, peaks: list[ChargePeak], law: tuple[float, float], figure: Figure
) -> None:
    grid = panels(figure, 2, 2, width_ratios=[2, 1]) if len(peaks) > 1 else panels(figure, 1, 1)
    edges = draw_spectrum(grid[0], before, after)
    for fit in (peak.after for peak in peaks):
        light = np.linspace(max(fit.mean - 2.5 * fit.sigma, fit.mean / 4), fit.mean + 2.5 * fit.sigma, 40)
        grid[0].plot(light, fit.density(light) * light * np.log(edges[1] / edges[0]), "k", linewidth=0.8)
    if len(peaks) > 1:
        charges, means = np.array([(peak.charge, peak.after.mean) for peak in peaks]).T
        fine, unit = np.linspace(1, charges[-1], 50), np.median(means / birks_light(charges, *law))
        grid[1].plot(fine**2, unit * birks_light(fine, *law), "k", linewidth=0.8)
        grid[1].errorbar(charges**2, means, [peak.after.sigma for peak in peaks], fmt="o", markersize=3)
        grid[1].set(xlabel="Z²", ylabel="Light")
        letter(grid, ("Spectrum", "Birks' law"))
