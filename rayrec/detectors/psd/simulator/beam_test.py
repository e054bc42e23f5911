"""A test beam on scintillator bars, from physics: deposit, light transport, photo-statistics, readout and tracker."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.simulator.settings import BarSimulate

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
SIGNAL_SPEED = 150.0  # mm/ns
CABLE_DELAYS = (0.0, 5.0)  # ns
TIME_WALK = 1.0  # ns at 100 photoelectrons
CLOCK_JITTER = 0.03  # ns
TRIGGER_JITTER = 3.0  # ns, the same for all sensors of an event
FEWEST_FOR_A_TIME, NO_TIME = 4, -999.0


class BeamTest:
    """The same settings give the same bars, whatever the seed; the seed and the stream give their events.

    Arrays of channels have those of all the bars.
    """

    def __init__(self, settings: BarSimulate, stream: int) -> None:
        self.settings, self.plane = settings, settings.plane
        self.bar = self.plane.bars[0]
        self.random = np.random.default_rng([settings.seed, stream])
        first, last = settings.scan or (min(self.bar.positions), max(self.bar.positions))
        self.scan = np.linspace(first, last, settings.scan_points)
        as_built, channels = np.random.default_rng(1), len(self.plane.channels)
        scatter = as_built.uniform(0.85, 1.15, (2, channels, 1))
        self.pedestals, self.delays = settings.pedestal * scatter[0], as_built.uniform(*CABLE_DELAYS, (channels, 1))
        self.gains = np.tile(Bar.of(settings.channels).per_channel(settings.gains), len(self.plane.bars))[:, None]
        if not isinstance(settings.gains, dict):
            self.gains = self.gains * scatter[1]

    def run(self, events: int, centre: float | None) -> tuple[pa.Table, pa.Table, pa.Table]:
        """The DAQ's, the tracker's and the true record of a run at one beam position, or of an evenly lit one."""
        settings = self.settings
        shares = np.cumsum([settings.noise_triggers, settings.pile_up, settings.bad_fits, settings.wrong_tracks])
        kinds = np.array(["noise", "pileup", "bad_fit", "wrong_track", "good"])
        kind = kinds[np.searchsorted(shares, self.random.random(events), side="right")]
        (x, y), charge = self._hits(events, centre), self._charges(events)
        first = self.light(x, y, charge) * (kind != "noise")
        other = self._hits(events, centre)
        second = self.light(*other, self._charges(events)) * (kind == "pileup")
        # The light that comes first stops a sensor's clock.
        paths = [np.where(n > 1, self._distances(*at), np.inf) for n, at in ((first, (x, y)), (second, other))]
        daq = self.read_out(first + second, np.minimum(*paths), self._gain_changes(events) if centre is None else 1.0)
        truth = pa.table({"event": daq["event"], "x": x.astype(np.float32), "y": y.astype(np.float32), "kind": kind})
        truth = truth.append_column("charge", [charge]) if isinstance(settings.charge, dict) else truth
        tracker = self._track(x, y, kind)
        daq_kept, tracker_kept = self.random.random((2, events)) >= settings.lost_triggers
        return daq.filter(daq_kept), tracker.filter(tracker_kept), truth.filter(daq_kept)

    def pedestal_run(self, events: int) -> pa.Table:
        dark = np.zeros((len(self.pedestals), events))
        return self.read_out(dark, dark + np.inf)

    def _hits(self, events: int, centre: float | None) -> tuple[Array, Array]:
        width_x, width_y = self.settings.beam_width
        across = self.random.normal(0, width_y, events)
        if centre is None:
            along = self.random.uniform(self.scan.min(), self.scan.max(), events)
        else:
            along = self.random.normal(centre, width_x, events)
        if not self.plane.is_mapped:
            return along, across
        # Each particle is aimed at some bar, so that one run gives every bar a scan point.
        aim = self.random.integers(len(self.plane.bars), size=events)
        centres, is_along_x = np.array([(bar.centre, bar.axis == "x") for bar in self.plane.bars]).T
        across = across + centres[aim]
        return np.where(is_along_x[aim], along, across), np.where(is_along_x[aim], across, along)

    def _charges(self, events: int) -> Array:
        if not isinstance(shares := self.settings.charge, dict):
            return np.full(events, shares)
        return self.random.choice(list(shares), events, p=np.array(list(shares.values())) / sum(shares.values()))

    def _gain_changes(self, events: int) -> Array:
        """In the course of a run, each channel's gain over its own at first."""
        settings, names, elapsed = self.settings, self.plane.channels, np.arange(events) / events
        steps = (settings.gain_steps or {}) | dict.fromkeys(settings.dead_channels or (), 0.0)
        drift, step = (np.array([[own.get(name, 1.0)] for name in names]) for own in (settings.gain_drift or {}, steps))
        has_stepped = elapsed >= (0.5 if settings.faults_from is None else settings.faults_from)
        return np.asarray((1 + (drift - 1) * elapsed) * np.where(has_stepped, step, 1))

    def _distances(self, x: Array, y: Array) -> Array:
        return np.vstack([bar.distances(bar.along_and_across(x, y)[0]) for bar in self.plane.bars])

    def light(self, x: Array, y: Array, charge: Array | int = 1) -> Array:
        """Each channel's mean photoelectrons, for particles at x and y in mm.

        N = photoelectrons · yield(charge) · thickness · deposit · (exp(−d / attenuation_length) + direct), where d is
        the distance to the sensor, and direct = direct_light / (1 + (d / direct_light_range)²). The deposit of a charge
        Z is taken to scatter by 1/√Z of a proton's.
        """
        settings, by_bar = self.settings, []
        top, bottom = sorted(settings.half_widths)
        scintillation = settings.photoelectrons * charge**2 / (1 + (settings.birks or 0) * (charge**2 - 1))
        for bar in self.plane.bars:
            along, across = bar.along_and_across(x, y)
            thickness = np.clip((bottom - abs(across)) / max(bottom - top, 1e-9), 0, 1)
            distance, deposit = bar.distances(along), 1 + (self._deposit(len(x)) - 1) / np.sqrt(charge)
            direct = settings.direct_light / (1 + (distance / settings.direct_light_range) ** 2)
            by_bar.append(
                scintillation * thickness * deposit * (np.exp(-distance / settings.attenuation_length) + direct)
            )
        return np.vstack(by_bar)

    def _deposit(self, events: int) -> Array:
        """In most probable deposits. Landau's law is a stable one, drawn by Chambers, Mallows and Stuck's method."""
        angle, wait = self.random.uniform(1e-9, np.pi, events), self.random.exponential(size=events)
        landau = -angle / np.tan(angle) - np.log(wait * np.sin(angle) / angle)
        kept = np.where(landau > 0, DELTA_RAY_ESCAPE * np.log1p(np.abs(landau) / DELTA_RAY_ESCAPE), landau)
        return np.asarray(np.maximum(1 + LANDAU_WIDTH * kept, 0))

    def read_out(self, light: Array, paths: Array, gain_changes: Array | float = 1.0) -> pa.Table:
        """For a mean of `light` photoelectrons that has come `paths` mm.

        ADC counts are pedestal + gain · Poisson(light), smeared and clipped. A time is t_0 + delay + path / speed +
        walk / √N, with a σ that falls as 1/√N.
        """
        settings, names = self.settings, self.plane.channels
        photoelectrons = self.random.poisson(light)
        charge = self.random.normal(photoelectrons, GAIN_SPREAD * np.sqrt(photoelectrons)) * gain_changes

        def digitised(gains: Array, noise: float) -> Array:
            analogue = self.random.normal(self.pedestals + gains * charge, noise)
            return np.asarray(np.clip(np.rint(analogue), 0, settings.adc_max), np.int32)

        columns = dict(zip(names, digitised(self.gains, settings.noise), strict=True))
        if ratio := settings.low_gain_ratio:
            low = digitised(self.gains / ratio, settings.noise / 4)
            columns |= {f"{name}_low": readings for name, readings in zip(names, low, strict=True)}
        if settings.time_resolution:
            dimness = 10 / np.sqrt(np.maximum(charge, 1))
            start = self.random.normal(20, TRIGGER_JITTER, light.shape[1])
            arrival = start + self.delays + paths / (settings.signal_speed or SIGNAL_SPEED) + TIME_WALK * dimness
            times = arrival + self.random.normal(0, np.hypot(settings.time_resolution * dimness, CLOCK_JITTER))
            times = np.where((charge >= FEWEST_FOR_A_TIME) & (paths < np.inf), times, NO_TIME).astype(np.float32)
            columns |= {f"{name}_time": own for name, own in zip(names, times, strict=True)}
        return pa.table({"event": np.arange(1, light.shape[1] + 1), **columns})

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
