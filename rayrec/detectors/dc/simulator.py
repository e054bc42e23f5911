"""Particles from the target, bent by the solenoid and the torus, and the whole-wire hits that they leave.

Lengths are in cm, momenta in GeV and angles in radians. The fields are simple models, and not CLAS12's maps.
"""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, run_starts
from rayrec.core.errors import DataError
from rayrec.detectors.dc import geometry as g
from rayrec.detectors.dc.inputs.clusters import slopes_of_hits
from rayrec.detectors.dc.settings import ChamberSimulation

FIRST_EVENT_RUN = 101
KICK = 0.3
"""Radians of bend per T·m, at 1 GeV."""
TORUS_Z, TORUS_WIDTH, TORUS_FALLOFF, TORUS_TESLA_METRES = 365.0, 62.0, 140.0, 3.5
SOLENOID_Z, SOLENOID_TESLA_METRES = 55.0, 2.5
TARGET_HALF_LENGTH, LONGEST_STEP = 2.5, 25
SCATTERING_GEV, AIR_RADIATION_LENGTH = 0.0136, 30_000
DOUBLE_HIT = 0.012
"""A particle that passes this close to the edge of a cell, in wires, fires the neighbour too."""
DEPTH = np.arange(g.LAYERS) - (g.LAYERS - 1) / 2
CHUNK = 100_000


def files(settings: ChamberSimulation) -> list[list[str]]:
    training = [[f"tracks/run_{run:04}.parquet"] for run in range(1, settings.track_runs + 1)]
    runs = range(FIRST_EVENT_RUN, FIRST_EVENT_RUN + settings.event_runs)
    return training + [[f"{kind}/run_{run:04}.parquet" for kind in ("incomplete", "clusters", "hits")] for run in runs]


def tables(settings: ChamberSimulation, group: int) -> list[pa.Table]:
    run = group + 1 if group < settings.track_runs else group - settings.track_runs + FIRST_EVENT_RUN
    rng = np.random.default_rng([settings.seed, run])
    if run < FIRST_EVENT_RUN:
        return [track_table(complete_tracks(settings, settings.tracks, rng))]
    return [_incomplete(settings, rng), *_events(settings, rng)]


def track_table(wires: Array) -> pa.Table:
    columns = dict(zip(g.WIRE_COLUMNS, wires.T.astype(np.float32), strict=True))
    return pa.table({"event": np.arange(1, len(wires) + 1)} | columns)


def _crossings(settings: ChamberSimulation, count: int, rng: np.random.Generator) -> Array:
    """Where each particle crosses each layer, in wires: (particle, superlayer, layer).

    Over a step dz, the torus turns it by 0.3 q B dz / p, and air scatters it by σ = 13.6 MeV √(dz / X₀) / p.
    """
    charge = rng.choice([-1.0, 1.0], count)
    theta = np.radians(rng.triangular(6.0, 14.0, 40.0, count))
    phi = rng.uniform(-1, 1, count) * np.radians(27.0) * (1 - np.radians(4.0) / theta)  # Between the coils.
    # Scattered electrons carry more of the beam's momentum than hadrons do, and both carry less at wide angles.
    momentum = 0.3 + rng.gamma(np.where(charge < 0, 4.0, 3.0), 0.12 / (theta + 0.05))
    bend = KICK * charge / momentum

    # The solenoid turns the azimuth near the target, so that the track seems to start a little off the axis.
    aside = settings.solenoid * bend * SOLENOID_TESLA_METRES * np.tan(theta) * SOLENOID_Z / 2
    vertex = rng.uniform(-TARGET_HALF_LENGTH, TARGET_HALF_LENGTH, count)
    radial, along = np.sin(theta) * np.cos(phi), np.cos(theta)
    forward = radial * np.sin(g.TILT) + along * np.cos(g.TILT)
    slope = np.array([radial * np.cos(g.TILT) - along * np.sin(g.TILT), np.sin(theta) * np.sin(phi)]) / forward
    position = np.array([-vertex * np.sin(g.TILT), aside]) - slope * vertex * np.cos(g.TILT)

    crossings, z = np.empty((count, g.SUPERLAYERS, g.LAYERS)), 0.0
    for k, middle in enumerate(g.MIDDLE_Z):
        steps = int(np.ceil((middle - z) / LONGEST_STEP))
        for step in [(middle - z) / steps] * steps:
            position += slope * step / 2
            slope += _torus_turn(position, z + step / 2) * settings.field * bend * step
            slope += rng.normal(0, SCATTERING_GEV * np.sqrt(step / AIR_RADIATION_LENGTH), slope.shape) / momentum
            position += slope * step / 2
            z += step
        across = np.array([1.0, -np.tan(g.STEREO[k])])
        x = (across @ position)[:, None] + (across @ slope)[:, None] * DEPTH * g.LAYER_GAP[k]
        crossings[:, k] = (x - g.FIRST_WIRE_X[k]) / g.PITCH[k] + 1
    return crossings


def _torus_turn(position: Array, z: float) -> Array:
    """T·m per cm at (x, y) and z, away from the beam line: about 2.8 T·m in all at 5°, and 0.6 at 40°."""
    outward = np.array([position[0] * np.cos(g.TILT) + z * np.sin(g.TILT), position[1]])
    radius = np.maximum(np.hypot(*outward), 1.0)
    profile = np.exp(-0.5 * ((z - TORUS_Z) / TORUS_WIDTH) ** 2) / (TORUS_WIDTH * np.sqrt(2 * np.pi))
    return np.asarray(outward / radius * TORUS_TESLA_METRES * np.exp(-radius / TORUS_FALLOFF) * profile)


def _hits(crossings: Array, efficiency: float, rng: np.random.Generator) -> Array:
    """The wires that fire, or 0: (..., layer, nearest and neighbour)."""
    position = crossings - g.STAGGER
    nearest = np.rint(position)
    offset = position - nearest
    neighbour = np.where(abs(offset) > 0.5 - DOUBLE_HIT, nearest + np.sign(offset), 0)
    hits = np.stack([nearest, neighbour], axis=-1)
    fired = (hits >= 1) & (hits <= g.WIRES) & (rng.random(hits.shape, np.float32) < efficiency)
    return np.where(fired, hits, 0).astype(np.int16)


def _average(hits: Array) -> Array:
    """Each cluster's average wire, or 0 where too few layers fired."""
    enough = np.count_nonzero(hits.any(axis=-1), axis=-1) >= g.FEWEST_LAYERS
    return np.asarray(hits.sum(axis=(-2, -1)) / np.maximum(np.count_nonzero(hits, axis=(-2, -1)), 1) * enough)


def _is_dead(settings: ChamberSimulation, sector: Array, superlayer: Array, wire: Array) -> Array:
    dead = np.zeros((g.SECTORS + 1, g.SUPERLAYERS + 1, g.WIRES + 1), dtype=bool)
    for region in settings.dead:
        dead[region.sector or slice(None), region.superlayer, region.wires[0] : region.wires[1] + 1] = True
    return np.asarray(dead[sector, superlayer, wire])


def complete_tracks(settings: ChamberSimulation, count: int, rng: np.random.Generator) -> Array:
    """The six average wires of particles that left a cluster in every superlayer."""
    parts: list[Array] = []
    while (wanted := count - sum(map(len, parts))) > 0:
        crossings = _crossings(settings, min(wanted * 3 // 2 + 10_000 * bool(parts), CHUNK) + 100, rng)
        wires = _average(_hits(crossings, settings.hit_efficiency, rng))
        parts.append(wires[wires.all(axis=1)])
        if len(parts) > 1 and not len(parts[-1]):
            raise DataError("with these settings no particle crosses all six superlayers")
    return np.concatenate(parts)[:count]


def _incomplete(settings: ChamberSimulation, rng: np.random.Generator) -> pa.Table:
    """Each track lacks one wire: in a dead region if it crosses one, or else anywhere."""
    wires = complete_tracks(settings, settings.tracks, rng)
    sector = rng.integers(1, g.SECTORS + 1, (len(wires), 1))
    dead = _is_dead(settings, sector, np.arange(1, g.SUPERLAYERS + 1), np.rint(wires).astype(int))
    hidden = np.arange(len(wires)), np.argmax(dead + rng.random(wires.shape), axis=1)
    truth, wires[hidden] = wires[hidden].astype(np.float32), 0
    return track_table(wires).append_column("true_wire", [truth])


def _noise(settings: ChamberSimulation, rng: np.random.Generator) -> tuple[Array, Array, Array, Array]:
    """Event, sector, superlayer and crossings of stray particles: most near the beam, and some through a region."""
    count = rng.poisson(settings.noise * settings.events * g.SECTORS * g.SUPERLAYERS / 1.5)
    event = rng.integers(1, settings.events + 1, count)
    sector, superlayer = rng.integers(1, 7, (2, count))
    wire, paired = rng.triangular(1, 1, g.WIRES, count), rng.random(count) < 0.5
    partner = wire + rng.uniform(-1, 1, count) * (1 + wire / 10)
    slope = rng.normal(0, 0.3, count)

    def both(first: Array, second: Array) -> Array:
        return np.concatenate([first, second[paired]])

    crossings = both(wire, partner)[:, None] + both(slope, slope)[:, None] * DEPTH
    return both(event, event), both(sector, sector), both(superlayer, ((superlayer - 1) ^ 1) + 1), crossings


def _events(settings: ChamberSimulation, rng: np.random.Generator) -> tuple[pa.Table, pa.Table]:
    """The clusters of whole events, and their hits."""
    owner = np.repeat(np.arange(1, settings.events + 1), 1 + rng.poisson(settings.particles - 1, settings.events))
    particles = (
        owner.repeat(g.SUPERLAYERS),
        rng.integers(1, g.SECTORS + 1, len(owner)).repeat(g.SUPERLAYERS),
        np.tile(np.arange(1, g.SUPERLAYERS + 1), len(owner)),
        _crossings(settings, len(owner), rng).reshape(-1, g.LAYERS),
    )
    event, sector, superlayer, crossings = map(np.concatenate, zip(particles, _noise(settings, rng), strict=True))
    hits = _hits(crossings, settings.hit_efficiency, rng)
    hits[_is_dead(settings, sector[:, None, None], superlayer[:, None, None], hits)] = 0
    wire = _average(hits)

    findable = np.count_nonzero(wire[: len(particles[0])].reshape(-1, g.SUPERLAYERS), axis=1) >= g.SUPERLAYERS - 1
    track = np.full(len(wire), -1)
    track[: len(particles[0])] = np.where(findable, _count_within(owner), -1).repeat(g.SUPERLAYERS)

    order = np.lexsort((wire, superlayer, sector, event))
    order = order[wire[order] > 0]
    clusters = pa.table(
        {
            "event": event[order],
            "sector": sector[order].astype(np.int8),
            "superlayer": superlayer[order].astype(np.int8),
            "cluster": _count_within(event[order]).astype(np.int32),
            "wire": wire[order].astype(np.float32),
            "true_track": track[order].astype(np.int32),
        }
    )
    fired = hits[order].reshape(len(order), 2 * g.LAYERS)
    rows, place = np.nonzero(fired)
    layer, wires = (place // 2 + 1).astype(np.int8), fired[rows, place]
    slope = slopes_of_hits(wires, layer, run_starts(rows))
    with_layers = clusters.take(rows).set_column(4, "wire", [wires]).append_column("layer", [layer])
    return clusters.append_column("slope", [slope]), with_layers


def _count_within(sorted_groups: Array) -> Array:
    return np.asarray(np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups) + 1)
