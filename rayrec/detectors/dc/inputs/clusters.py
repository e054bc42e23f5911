"""Checks rows of clusters or hits, and puts them in an order that does not depend on the file's."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column, run_starts
from rayrec.core.errors import DataError
from rayrec.core.inputs import event_identity
from rayrec.core.split import identity_key
from rayrec.detectors.dc.geometry import LAYERS, PITCH_PER_GAP, SECTORS, STAGGER, SUPERLAYERS
from rayrec.detectors.dc.inputs.banks import STAND_IN
from rayrec.detectors.dc.inputs.kinds import in_chamber, refuse_scaled

REPEATED = "a cluster id is repeated"
BAD_WIRES = "rows whose wire is empty or outside 1 to 112 were left out"
STOOD_IN = (
    "events without HitBasedTrkg::Clusters or Hits were read from a later bank. After AI-assisted cooking HBClusters "
    "has only the clusters on coatjava's tracks, as time-based banks always do, and then no other track can be found"
)
WIDEST_CLUSTER = 20
"""Hits that have one id and lie more wires apart than this belong to two clusters."""
STEEPEST_SLOPE = 10.0
"""A steeper one is no measurement, but a stand-in such as -999."""
LEAST_LAYER_VARIANCE = 0.5
"""Hits give a slope if their layers spread by more than this, as those of three layers do."""
LABELS = ("true_track", "ai_track")
_PER_CLUSTER = ("plane", "id", "wire", "slope", "row")
_MOST_IDS = np.int64(1 << 32)


@dataclass(frozen=True)
class Clusters:
    """Sorted by `plane`, then wire, then id."""

    events: Array
    """The number of each event that has any row."""
    entries: Array | None
    """Each event's place in its file, where numbers may repeat."""
    repeated: Array
    """Per event: two clusters of one superlayer have the same id, as when two events have one number. None is kept."""
    bad_wires: int
    """Rows left out for a wire that is empty or outside the chamber."""
    plane: Array
    """(index in `events` × 6 + sector) × 6 + superlayer, the last two counted from 0."""
    id: Array
    wire: Array
    slope: Array
    """NaN where it is unknown."""
    row: Array
    """A row of the table that it came from."""
    labels: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    """By column of LABELS: places in the arrays above, and the number of a track that holds that cluster."""
    stand_in: bool = False
    """Some come from a later bank than that of all clusters."""

    @classmethod
    def of(cls, events: Array, plane: Array, wire: Array, slope: Array, track: Array | None = None) -> "Clusters":
        """From sound clusters in any order. A `track` above 0 is a label."""
        order = _by_plane_and_wire(plane, wire)
        labels = {} if track is None else {"true_track": (np.flatnonzero(track[order]), track[order][track[order] > 0])}
        repeated = np.zeros(len(events), dtype=bool)
        return cls(events, None, repeated, 0, plane[order], order, wire[order], slope[order], order, labels)

    def take(self, rows: Array | slice) -> "Clusters":
        """Without labels."""
        return replace(self, labels={}, **{name: getattr(self, name)[rows] for name in _PER_CLUSTER})

    def first_events(self, most_clusters: int) -> "Clusters":
        if len(self.plane) <= most_clusters:
            return self
        events = max(self.plane[most_clusters] // (SECTORS * SUPERLAYERS), 1)
        rows = np.searchsorted(self.plane, events * SECTORS * SUPERLAYERS)
        labels = {name: (places[places < rows], own[places < rows]) for name, (places, own) in self.labels.items()}
        return replace(self.take(slice(rows)), events=self.events[:events], labels=labels)

    def content_keys(self, starts: Array, stops: Array) -> Array:
        """A uniform key for each stretch of clusters, from their superlayers and wires alone."""
        sums = np.cumsum(identity_key(self.plane % SUPERLAYERS, self.wire.view(np.int32)))
        sums = np.append(np.uint64(0), sums)
        return identity_key(sums[stops] - sums[starts])

    @property
    def notes(self) -> tuple[str, ...]:
        """For training and evaluation."""
        return (BAD_WIRES,) * bool(self.bad_wires) + (STOOD_IN,) * self.stand_in

    def labelled_tracks(self, name: str) -> Array:
        """(superlayer, track): each cluster's place, or -1. Only tracks with one in each of five or six superlayers."""
        places, number = self.labels.get(name, np.zeros((2, 0), np.int64))
        order = np.lexsort((places, number, self.plane[places] // SUPERLAYERS))
        places, (sector, layer) = places[order], np.divmod(self.plane[places[order]], SUPERLAYERS)
        starts = run_starts(sector, number[order])
        sizes, members = np.diff(starts, append=len(places)), np.full((SUPERLAYERS, len(starts)), -1)
        members[layer, np.arange(len(starts)).repeat(sizes)] = places
        return members[:, (np.count_nonzero(members >= 0, axis=0) == sizes) & (sizes >= SUPERLAYERS - 1)]

    def events_with(self, sectors: Array) -> Array:
        """Per event: whether it holds any of these sectors, each given as `plane // 6`."""
        return np.bincount(sectors // SECTORS, minlength=len(self.events)) > 0


def _from_zero(table: pa.Table, name: str, count: int) -> Array:
    values = column(table, name)
    if len(wrong := np.flatnonzero((values < 1) | (values > count))):
        event = column(table, "event")[wrong[0]]
        raise DataError(f"event {event} has {name} {values[wrong[0]]}, but {name}s are numbered from 1 to {count}")
    return values - 1


def _by_plane_and_wire(plane: Array, wire: Array) -> Array:
    """One key sorts by both, since the 31 bits of a positive float32 sort as the float does."""
    return np.argsort(plane << 31 | wire.view(np.int32), kind="stable")


def _event_index(identity: Array) -> tuple[Array, Array]:
    """The first row of each event, and each row's event."""
    if (identity[1:] < identity[:-1]).any():
        return np.unique(identity, return_index=True, return_inverse=True)[1:]
    starts = run_starts(identity)
    return starts, np.arange(len(starts)).repeat(np.diff(starts, append=len(identity)))


def slopes_of_hits(wire: Array, layer: Array, starts: Array) -> Array:
    """dx/dz of the least-squares line through each cluster's wires, as coatjava's `fitSlope`. Layers count from 1."""
    position = wire + STAGGER[np.nan_to_num(layer, nan=1).astype(np.intp) - 1]
    sizes = np.diff(starts, append=len(wire))
    z, x, zz, zx = (
        np.add.reduceat(v, starts, dtype=float) / sizes for v in (layer, position, layer**2, layer * position)
    )
    variance = np.where(zz - z * z > LEAST_LAYER_VARIANCE, zz - z * z, np.nan)
    return np.asarray(PITCH_PER_GAP * (zx - z * x) / variance).round(6).astype(np.float32)


def _slopes(table: pa.Table, hits: bool, rows: Array, starts: Array) -> Array:
    if hits and "layer" in table.column_names:
        layer = column(table, "layer")[rows]
        layer = np.where((layer >= 1) & (layer <= SUPERLAYERS * LAYERS), (layer - 1) % LAYERS + 1, np.nan)
        return slopes_of_hits(column(table, "wire")[rows], layer, starts)
    if not hits and "slope" in table.column_names:
        slopes = column(table, "slope")[rows[starts]]
        return np.where(abs(slopes) < STEEPEST_SLOPE, slopes, np.float32(np.nan))
    return np.full(len(starts), np.nan, np.float32)


def tidy(table: pa.Table, hits: bool) -> Clusters:
    """With `hits`, a cluster's wire is the mean of its N rows, Σ wᵢ / N: equation 2 of Gavalian's paper."""
    first_rows, index = _event_index(event_identity(table))
    entries = column(table, "entry")[first_rows] if "entry" in table.column_names else None
    plane = (index * SECTORS + _from_zero(table, "sector", SECTORS)) * SUPERLAYERS
    plane += _from_zero(table, "superlayer", SUPERLAYERS)
    ids, wire = column(table, "cluster"), refuse_scaled(column(table, "wire"))
    labels = {name: np.fmax(column(table, name), 0) for name in LABELS if name in table.column_names}

    used = ids >= 0 if hits else np.ones(len(table), dtype=bool)  # CLAS12 gives hits outside any cluster the id -1.
    sound = in_chamber(wire)
    rows = np.flatnonzero(used & sound)
    # As one key, the two are nearly in order already, and sort several times as fast.
    keys = [plane * _MOST_IDS + ids] if ((ids >= -1) & (ids < _MOST_IDS - 1)).all() else [ids, plane]
    rows = rows[np.lexsort([values[rows] for values in (*labels.values(), *keys)])]
    plane, ids, wire = plane[rows], ids[rows], wire[rows]
    labels = {name: values[rows] for name, values in labels.items()}
    starts = run_starts(plane, ids)
    sizes, repeated = np.diff(starts, append=len(rows)), np.zeros(len(first_rows), dtype=bool)
    if len(starts) < len(rows):
        twice = np.maximum.reduceat(wire, starts) - np.minimum.reduceat(wire, starts) > (WIDEST_CLUSTER if hits else 0)
        if not hits:  # Labelled tracks may share a cluster, which then has a row for each.
            distinct = run_starts(plane, ids, *labels.values())
            twice |= np.diff(np.searchsorted(distinct, np.append(starts, len(rows)))) < sizes
        repeated[plane[starts[twice]] // (SECTORS * SUPERLAYERS)] = True
        wire = (np.add.reduceat(wire, starts, dtype=np.float64) / sizes).astype(np.float32)
        plane, ids = plane[starts], ids[starts]

    order = _by_plane_and_wire(plane, wire)
    order = order[~repeated[plane[order] // (SECTORS * SUPERLAYERS)]] if repeated.any() else order
    return Clusters(
        events=column(table, "event")[first_rows],
        entries=entries,
        repeated=repeated,
        bad_wires=int(np.count_nonzero(used & ~sound)),
        plane=plane[order],
        id=ids[order],
        wire=wire[order],
        slope=_slopes(table, hits, rows, starts)[order],
        row=rows[starts[order]],
        labels={name: _labels(numbers, sizes, order) for name, numbers in labels.items()},
        stand_in=STAND_IN in table.column_names and bool(column(table, STAND_IN).any()),
    )


def _labels(numbers: Array, sizes: Array, order: Array) -> tuple[Array, Array]:
    """Each pair of a cluster and a track once. `sizes` are the clusters' rows, and `order` picks those that stay."""
    place = np.full(len(sizes), -1)
    place[order] = np.arange(len(order))
    place = place.repeat(sizes)
    rows = np.flatnonzero((numbers > 0) & (place >= 0))
    rows = rows[np.lexsort((numbers[rows], place[rows]))]
    rows = rows[run_starts(place[rows], numbers[rows])]
    return place[rows], numbers[rows]
