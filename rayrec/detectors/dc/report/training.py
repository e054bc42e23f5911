"""The training report: the paper's Figures 3 and 4 for every fit, and a check of the errors."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import TrainingRecord
from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.core.statistics import fit_gaussian, half_width
from rayrec.detectors.dc.geometry import SUPERLAYERS, WIRES, bend
from rayrec.detectors.dc.methods.held_out import FOLDS, MOST_TRACKS, HeldOut
from rayrec.detectors.dc.settings import Corruption

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

RESIDUAL = "Inferred − true wire"
_COPIES = {"all": "six copies", "random": "one random wire"}


def _title(name: str, corruption: Corruption) -> str:
    if not name.startswith("autoencoder"):
        return name
    network, _, studied = name.partition("_")
    return f"{network}, {_COPIES[studied or corruption]}"


def accuracy_row(errors: HeldOut) -> dict[str, float]:
    figures, core = errors.figures(), fit_gaussian(errors.error.ravel())
    return {
        "tracks": len(errors.error),
        "RMS, wires": figures["rms_wires"],
        "Gaussian σ, wires": core.sigma,
        "Gaussian mean, wires": round(core.mean, 4),
        "68% half-width, wires": figures["half_width_68_wires"],
        "within 1 σ, %": 100 * figures["within_1_sigma"],
        "answered, %": 100 * figures["answered"],
    }


def residual_plots(test: dict[str, HeldOut]) -> list[Plot]:
    inches = (7.0, 0.5 + 2.5 * ((len(test) + 1) // 2))
    captions = (
        "The paper's Figure 3: residuals on the test tracks, with a Gaussian fitted within ±2.5 σ.",
        "The paper's Figure 4: the same by hidden superlayer. Points and bars are each Gaussian's mean and σ.",
    )
    return [
        Plot("figure_3_residuals", captions[0], partial(_draw_figure_3, test), inches),
        Plot("figure_4_superlayers", captions[1], partial(_draw_figure_4, test), inches),
    ]


def summary(surface: Arrays) -> list[str]:
    """What the finder has learned from whole events."""
    if "noise.levels" not in surface:
        return []
    (tracks, found, _), (lone, pairs, stray) = surface["tracks.counts"], surface["noise.levels"]
    lines = [f"{tracks:,} complete tracks"]
    if found:
        lines[0] += (
            f", of which training found {found:,} itself; those lack the tails, so the figures above are a little low"
        )
    if "slopes.tracks" in surface:
        widths = surface["slopes.tracks"][:, -1]
        low, high, count = widths.min(), widths.max(), surface["slopes.count"][0]
        lines.append(f"slopes, learned from {count:,} tracks, follow from the wires within {low:.2g} to {high:.2g}")
    else:
        lines.append("slopes are not used: too few tracks have them")
    return [
        *lines,
        f"noise: {lone:.2g} lone clusters a superlayer, and {pairs:.2g} pairs a region, {stray:.0%} of them stray",
    ]


def _finder(surface: Arrays) -> list[Section]:
    if not (lines := summary(surface)):
        return []
    caption = "Where the clusters lie that no track takes, smoothed, and blended with the finder's first guess."
    plot = Plot("noise", caption, partial(_draw_noise, surface["noise.profile"]), (7.0, 3.0))
    return [
        Section("What the finder has learned", [*(Paragraph(f"{line[0].upper()}{line[1:]}.") for line in lines), plot])
    ]


def _draw_noise(profile: Array, figure: "Figure") -> None:
    axes = figure.subplots()
    for k, shares in enumerate(profile, 1):
        axes.plot(np.arange(1, WIRES + 1), 100 * shares[1:], label=f"superlayer {k}")
    axes.set(xlabel="Wire", ylabel="Noise clusters, % per wire", xlim=(1, WIRES), ylim=(0, None))
    axes.legend(ncols=2)


def sections(record: TrainingRecord, corruption: Corruption) -> list[Section]:
    fits, surface = record.model.fits, record.model.fits["surface"].state
    tested = min(int(surface["tracks.counts"][2]), MOST_TRACKS)
    test = {_title(name, corruption): HeldOut.of(fitted.state, tested) for name, fitted in fits.items()}
    whole = {name: HeldOut.of(fits[name].state) for name in ("surface", "linear")}
    accuracy: list[Paragraph | Table | Plot] = [
        Paragraph(
            "Each wire of a complete track is hidden in turn, and inferred from the other five by a fit that has not "
            f"seen that track. `{record.model.methods[0]}` is used unless a job names another method. On its own data, "
            "the paper reports a Gaussian σ of 1.7 wires with one random wire hidden, and 0.36 with six copies."
        ),
        Table(
            "methods", "Every fit, on the same test tracks.", [{"method": n} | accuracy_row(e) for n, e in test.items()]
        ),
    ]
    if len(whole["surface"].error) > tested:
        caption = f"All tracks, cross-validated in {FOLDS} folds. The stored fits are then made on all of them."
        accuracy.append(Table("cross_validated", caption, [{"method": n} | accuracy_row(e) for n, e in whole.items()]))
    by_layer: list[Json] = [
        {"method": name, "superlayer": k + 1} | accuracy_row(HeldOut(errors.error[:, k], errors.sigma[:, k]))
        for name, errors in test.items()
        for k in range(SUPERLAYERS)
    ]
    accuracy += [
        *residual_plots(test),
        Table("superlayers", "The test tracks by hidden superlayer.", by_layer),
    ]
    errors = Plot(
        "wire_sigma",
        "Whether `wire_sigma` of `surface` can be trusted. Left: residuals in units of it. Right: the half-width that "
        "holds 68% of the residuals, in eight groups of equal size; the line is perfect agreement.",
        partial(_draw_sigma, whole["surface"]),
        (7.0, 3.0),
    )
    tracks = Plot(
        "training_tracks",
        "Where the training tracks lie, up to 5,000 of them. Left: the distance in region 3 from a straight track, "
        "with a band for each charge. Right: the spread is the azimuth. Far from these, a wire is inferred less "
        "precisely, or not at all.",
        partial(_draw_tracks, surface["tracks.drawn"]),
        (7.0, 3.0),
    )
    return [
        Section("Missing wires", accuracy),
        Section("Errors", [errors]),
        Section("Training tracks", [tracks]),
        *_finder(surface),
    ]


def _panels(figure: "Figure", count: int) -> Any:
    return figure.subplots((count + 1) // 2, 2, sharex=True, sharey=True, squeeze=False)


def _edges(test: dict[str, HeldOut], bins: int) -> Array:
    reach = 4.5 * max(errors.figures()["half_width_68_wires"] for errors in test.values())
    return np.linspace(-reach, reach, bins + 1)


def _draw_residuals(axes: "Axes", values: Array, edges: Array) -> None:
    fit, counts = fit_gaussian(values), np.histogram(values[np.isfinite(values)], edges)[0]
    axes.stairs(counts, edges, fill=True, color="C0", alpha=0.25)
    axes.stairs(counts, edges, color="C0")
    x = np.linspace(edges[0], edges[-1], 300)
    axes.plot(x, fit.density(x) * (edges[1] - edges[0]), color="C1", linewidth=1.2)
    text = f"μ = {fit.mean:+.3f}\nσ = {fit.sigma:.3f}\nRMS = {np.sqrt(np.nanmean(values**2)):.3f}".replace("-", "−")
    axes.text(0.96, 0.94, text, transform=axes.transAxes, ha="right", va="top", size=8.5)
    axes.set(xlim=(edges[0], edges[-1]), ylabel="Hidden wires per bin")


def _draw_figure_3(test: dict[str, HeldOut], figure: "Figure") -> None:
    edges = _edges(test, 50)
    for axes, (name, errors) in zip(_panels(figure, len(test)).flat, test.items(), strict=False):
        _draw_residuals(axes, errors.error.ravel(), edges)
        axes.set(title=name, xlabel=RESIDUAL)
        axes.label_outer()


def _draw_figure_4(test: dict[str, HeldOut], figure: "Figure") -> None:
    edges, panels = _edges(test, 36), _panels(figure, len(test))
    counts = [np.array([np.histogram(e[np.isfinite(e)], edges)[0] for e in t.error.T]).T for t in test.values()]
    for axes, (name, errors), image in zip(panels.flat, test.items(), counts, strict=False):
        layers = np.arange(1, SUPERLAYERS + 1)
        mesh = axes.pcolormesh(np.arange(SUPERLAYERS + 1) + 0.5, edges, image, cmap="Blues", vmax=np.max(counts))
        fits = [fit_gaussian(column) for column in errors.error.T]
        axes.axhline(0, color="0.4", linewidth=0.6)
        axes.errorbar(layers, [f.mean for f in fits], [f.sigma for f in fits], fmt="o", color="C1", ms=3.5, capsize=3)
        axes.set(title=name, xlabel="Hidden superlayer", ylabel=RESIDUAL, xticks=layers)
        axes.label_outer()
    figure.colorbar(mesh, ax=panels, label="Hidden wires per bin", aspect=30)


def _draw_sigma(errors: HeldOut, figure: "Figure") -> None:
    answered = np.isfinite(errors.error)
    error, sigma = errors.error[answered], errors.sigma[answered]
    left, right = figure.subplots(1, 2)
    _draw_residuals(left, error / sigma, np.linspace(-5, 5, 51))
    left.set(xlabel="Residual / wire_sigma")
    groups = np.array_split(np.argsort(sigma), 8)
    stated = np.array([np.median(sigma[group]) for group in groups])
    seen = np.array([half_width(error[group]) for group in groups])
    right.errorbar(stated, seen, seen / np.sqrt(len(groups[0])), fmt="o", ms=4)
    right.axline((stated[0], stated[0]), slope=1, color="0.4", linewidth=0.8)
    right.set(xlabel="wire_sigma, wires", ylabel="68% half-width, wires")


def _draw_tracks(wires: Array, figure: "Figure") -> None:
    left, right = figure.subplots(1, 2, sharex=True)
    first = wires[:, :2].mean(axis=1)
    dots = {"s": 3, "linewidths": 0, "alpha": 0.7, "rasterized": True}
    left.scatter(first, bend(first, wires[:, 4:].mean(axis=1)), **dots)
    left.set(xlabel="Wire in region 1", ylabel="Bend, wires", xlim=(0, WIRES))
    right.scatter(first, wires[:, 1] - wires[:, 0], **dots)
    right.set(xlabel="Wire in region 1", ylabel="Stereo: superlayer 2 − 1, wires")
