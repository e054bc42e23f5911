"""New sectors from the clusters of several events: laid over each other, or mixed so that they hold no track."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.detectors.dc.geometry import SECTORS, SUPERLAYERS
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.tracking.finding import sectors_to_search

MOST_CLUSTERS_USED = 400_000
"""Of the events that are drawn on, and of each set of new sectors."""
MOST_REPEATS = 20
"""How often one sector is used, with other partners each time."""


def events_of(rows: pa.Table) -> Clusters:
    """From the scorer's rows. The keys put the events in a random order that every evaluation of them repeats."""
    rows = rows.slice(0, 2 * MOST_CLUSTERS_USED)
    keys, event = np.unique(column(rows, "key"), return_inverse=True)
    plane = event * SECTORS * SUPERLAYERS + column(rows, "plane")
    clusters = Clusters.of(keys, plane, column(rows, "wire"), column(rows, "slope"), column(rows, "track"))
    return clusters.first_events(MOST_CLUSTERS_USED)


def _trials(events: Clusters, sectors: Array, layers: int) -> Array:
    """The sectors that the new ones are modelled on, so many that those hold about MOST_CLUSTERS_USED."""
    sizes = np.diff(np.searchsorted(events.plane, [sectors * SUPERLAYERS, (sectors + 1) * SUPERLAYERS]), axis=0)
    return np.resize(sectors, min(MOST_REPEATS * len(sectors), int(MOST_CLUSTERS_USED / (layers * sizes.mean())) + 1))


def _assembled(events: Clusters, source: Array, first: Array, stop: Array, is_labelled: Array) -> Clusters:
    """Row t of `source` names the sectors that give new event t their superlayers from `first` to before `stop`."""
    low, high = (np.searchsorted(events.plane, source * SUPERLAYERS + layer).ravel() for layer in (first, stop))
    piece = np.arange(source.size).repeat(high - low)
    rows = low[piece] + np.arange(len(piece)) - np.searchsorted(piece, piece)
    trial, part = np.divmod(piece, source.shape[1])
    track = np.zeros(len(events.wire), np.int64)
    places, numbers = events.labels["true_track"]
    track[places] = numbers
    plane = trial * SECTORS * SUPERLAYERS + events.plane[rows] % (SECTORS * SUPERLAYERS)
    return Clusters.of(
        np.arange(len(source)), plane, events.wire[rows], events.slope[rows], track[rows] * is_labelled[part]
    )


def overlaid(events: Clusters, layers: int) -> Clusters | None:
    """Sectors with labelled tracks, each with the same sector of `layers` - 1 other events, without labels."""
    sectors = np.unique(events.plane[events.labels["true_track"][0]] // SUPERLAYERS)
    if not len(sectors) or len(events.events) < layers:
        return None
    event, sector = np.divmod(_trials(events, sectors, layers) if layers > 1 else sectors, SECTORS)
    others = max(len(events.events) - 1, 1)
    steps = 1 + (np.random.default_rng(layers).integers(others, size=(len(event), 1)) + np.arange(layers)) % others
    steps[:, 0] = 0
    source = (event[:, None] + steps) % len(events.events) * SECTORS + sector[:, None]
    return _assembled(events, source, np.array(0), np.array(SUPERLAYERS), np.arange(layers) == 0)


def mixed(events: Clusters, layers: int) -> Clusters | None:
    """Sectors whose three regions come from different events, so that every track in them is a fake.

    A region comes from a sector that the finder would search, and from that sector of `layers` - 1 further events. The
    events are dealt into three lots, and a new sector takes each region from another lot.
    """
    searched, _ = sectors_to_search(events)
    per_lot, rng = len(events.events) // 3, np.random.default_rng(layers)
    searched = searched[searched // SECTORS < 3 * per_lot]
    pool = searched % SECTORS * 3 + searched // SECTORS % 3
    sizes, order = np.bincount(pool, minlength=3 * SECTORS), np.argsort(pool, kind="stable")
    usable = searched[sizes.reshape(SECTORS, 3).min(axis=1)[searched % SECTORS] > 0]
    if not len(usable) or per_lot < layers:
        return None
    sector = _trials(events, usable, layers)[:, None] % SECTORS
    lot = rng.permuted(np.tile(np.arange(3), (len(sector), 1)), axis=1)
    drawn = (np.cumsum(sizes) - sizes)[sector * 3 + lot] + rng.integers(sizes[sector * 3 + lot])
    place, others = searched[order[drawn]] // SECTORS // 3, max(per_lot - 1, 1)
    steps = 1 + (rng.integers(others, size=(*place.shape, 1)) + np.arange(layers)) % others
    steps[..., 0] = 0
    source = ((place[..., None] + steps) % per_lot * 3 + lot[..., None]) * SECTORS + sector[..., None]
    first = 2 * np.arange(3).repeat(layers)
    return _assembled(events, source.reshape(len(sector), -1), first, first + 2, np.zeros(len(first), bool))
