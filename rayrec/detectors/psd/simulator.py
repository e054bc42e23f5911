"""A test beam on a scintillator bar, from physics: deposit, light transport, photo-statistics, readout and tracker."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.settings import BarSimulate

LANDAU_WIDTH = 0.035
"""The deposit's scale ξ, relative to its most probable value."""
DELTA_RAY_ESCAPE = 12.0
"""In units of ξ. Harder delta rays leave a thin bar, which shortens the Landau tail."""
GAIN_SPREAD = 0.2
"""The spread of one photoelectron's charge."""
BEAM_DIVERGENCE = 4e-4  # rad
TRACK_POSITION_ERROR = 0.05  # mm
TRACK_SLOPE_ERROR = 1e-4  # rad
BAD_FIT_ERROR_FACTOR, BAD_FIT_CHI2_FACTOR = 100, 12
TRACK_DEGREES_OF_FREEDOM = 4
PEDESTAL_EVENTS = 2000


def simulated_files(settings: BarSimulate) -> list[list[str]]:
    *scan, flood = (f"run_{settings.first_run + point:04}.parquet" for point in range(settings.scan_points + 1))
    return [
        *([f"daq/{name}", f"tracker/{name}"] for name in scan),
        [f"flood/daq/{flood}", f"flood/truth/{flood}"],
        ["pedestal.parquet", "runs.parquet"],
    ]


def simulate(settings: BarSimulate, group: int) -> list[pa.Table]:
    beam = BeamTest(settings, group)
    if group < settings.scan_points:
        daq, tracker, _ = beam.run(settings.events, beam.scan[group])
        return [daq, tracker]
    if group == settings.scan_points:
        daq, _, truth = beam.run(settings.flood_events, None)
        return [daq, truth]
    runs = pa.table({"run": settings.first_run + np.arange(settings.scan_points), "x": beam.scan})
    return [beam.read_out(np.zeros((len(settings.channels), PEDESTAL_EVENTS))), runs]


class BeamTest:
    """The same settings give the same bar, whatever the seed; the seed and the stream give its events."""

    def __init__(self, settings: BarSimulate, stream: int) -> None:
        self.settings, self.bar = settings, Bar.of(settings.channels)
        self.random = np.random.default_rng([settings.seed, stream])
        first, last = settings.scan or (min(self.bar.positions), max(self.bar.positions))
        self.scan = np.linspace(first, last, settings.scan_points)
        scatter = np.random.default_rng(1).uniform(0.85, 1.15, (2, len(self.bar.names), 1))
        self.pedestals = settings.pedestal * scatter[0]
        self.gains = np.array(self.bar.per_channel(settings.gains))[:, None]
        if not isinstance(settings.gains, dict):
            self.gains = self.gains * scatter[1]

    def run(self, events: int, centre: float | None) -> tuple[pa.Table, pa.Table, pa.Table]:
        """The DAQ's, the tracker's and the true record of a run at one beam position, or of an evenly lit one."""
        settings = self.settings
        shares = np.cumsum([settings.noise_triggers, settings.pile_up, settings.bad_fits, settings.wrong_tracks])
        kinds = np.array(["noise", "pileup", "bad_fit", "wrong_track", "good"])
        kind = kinds[np.searchsorted(shares, self.random.random(events), side="right")]
        x, y = self._hits(events, centre)
        light = self.light(x, y) * (kind != "noise") + self.light(*self._hits(events, centre)) * (kind == "pileup")
        daq, tracker = self.read_out(light), self._track(x, y, kind)
        truth = pa.table({"event": daq["event"], "x": x.astype(np.float32), "y": y.astype(np.float32), "kind": kind})
        daq_kept, tracker_kept = self.random.random((2, events)) >= settings.lost_triggers
        return daq.filter(daq_kept), tracker.filter(tracker_kept), truth.filter(daq_kept)

    def _hits(self, events: int, centre: float | None) -> tuple[Array, Array]:
        width_x, width_y = self.settings.beam_width
        y = self.random.normal(0, width_y, events)
        if centre is None:
            return self.random.uniform(self.scan.min(), self.scan.max(), events), y
        return self.random.normal(centre, width_x, events), y

    def light(self, x: Array, y: Array) -> Array:
        """Each channel's mean photoelectrons, for particles at x along the bar and y across it, in mm.

        N = photoelectrons · charge² · thickness(y) · deposit · (exp(−d / attenuation_length) + direct), where d is
        the distance to the sensor, and direct = direct_light / (1 + (d / direct_light_range)²).
        """
        settings = self.settings
        top, bottom = sorted(settings.half_widths)
        thickness = np.clip((bottom - abs(y)) / max(bottom - top, 1e-9), 0, 1)
        distance = abs(x - np.array(self.bar.positions)[:, None])
        direct = settings.direct_light / (1 + (distance / settings.direct_light_range) ** 2)
        collected = np.exp(-distance / settings.attenuation_length) + direct
        return np.asarray(settings.photoelectrons * settings.charge**2 * thickness * self._deposit(len(x)) * collected)

    def _deposit(self, events: int) -> Array:
        """In most probable deposits. Landau's law is a stable one, drawn by Chambers, Mallows and Stuck's method."""
        angle, wait = self.random.uniform(1e-9, np.pi, events), self.random.exponential(size=events)
        landau = -angle / np.tan(angle) - np.log(wait * np.sin(angle) / angle)
        kept = np.where(landau > 0, DELTA_RAY_ESCAPE * np.log1p(np.abs(landau) / DELTA_RAY_ESCAPE), landau)
        return np.asarray(np.maximum(1 + LANDAU_WIDTH * kept, 0))

    def read_out(self, light: Array) -> pa.Table:
        """ADC counts for a mean of `light` photoelectrons: pedestal + gain · Poisson(light), smeared and clipped."""
        photoelectrons = self.random.poisson(light)
        charge = self.random.normal(photoelectrons, GAIN_SPREAD * np.sqrt(photoelectrons))
        analogue = self.random.normal(self.pedestals + self.gains * charge, self.settings.noise)
        readings = np.clip(np.rint(analogue), 0, self.settings.adc_max).astype(np.int32)
        return pa.table({"event": np.arange(1, light.shape[1] + 1), **dict(zip(self.bar.names, readings, strict=True))})

    def _track(self, x: Array, y: Array, kind: Array) -> pa.Table:
        events, bad, wrong = len(x), kind == "bad_fit", kind == "wrong_track"
        hit = np.stack([x, y]) + wrong * self.random.normal(0, [[self.bar.span / 10], [10.0]], (2, events))
        slope = self.random.normal(0, BEAM_DIVERGENCE, (2, events))
        start = hit - slope * self.settings.tracker_distance
        blur = np.where(bad, BAD_FIT_ERROR_FACTOR, 1)
        start = self.random.normal(start, TRACK_POSITION_ERROR * blur)
        slope = self.random.normal(slope, TRACK_SLOPE_ERROR * blur)
        chi2 = self.random.chisquare(TRACK_DEGREES_OF_FREEDOM, events) / TRACK_DEGREES_OF_FREEDOM
        measured = {"x0": start[0], "y0": start[1], "slope_x": slope[0], "slope_y": slope[1]}
        measured["chi2"] = chi2 * np.where(bad, BAD_FIT_CHI2_FACTOR, 1)
        columns = {name: values.astype(np.float32) for name, values in measured.items()}
        return pa.table({"event": np.arange(1, events + 1), **columns})
