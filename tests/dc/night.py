"""A night of runs drawn from a pool of one-sector events, some with a known fault."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import run_starts

CAUSES = {
    "sector": "dead sector {sector} ",
    "region": "dead region {region} of sector {sector} ",
    "superlayer": "dead superlayer {superlayer} of sector {sector} ",
    "stretch": " in superlayer {superlayer} of sector {sector} ",
    "occupancy": "occupancy",
}


def draw_run(pool, rng, events=500, overlaid=1, sectors_per_event=1):
    """Each of an event's sectors gets `overlaid` events of the pool."""
    starts = run_starts(pool["event"].to_numpy(), pool["sector"].to_numpy())
    sizes = np.diff(starts, append=len(pool))
    picked = rng.integers(len(starts), size=events * sectors_per_event * overlaid)
    sectors = rng.random((events, 6)).argsort()[:, :sectors_per_event].ravel().repeat(overlaid) + 1
    counts = sizes[picked]
    rows = np.repeat(starts[picked] - counts.cumsum() + counts, counts) + np.arange(counts.sum())
    event = np.arange(events).repeat(sectors_per_event * overlaid).repeat(counts)
    columns = {name: pool[name].to_numpy()[rows] for name in ("superlayer", "wire")}
    return pa.table({"event": event, "sector": sectors.repeat(counts), "cluster": np.arange(len(rows))} | columns)


def faulty_run(pool, rng, fault, first_wire=25, **keys):
    """Also gives the words that name its cause."""
    table = draw_run(pool, rng, overlaid=4 if fault == "occupancy" else 1, **keys)
    sector, layer = rng.integers(1, 7, 2)
    layers, wire = table["superlayer"].to_numpy(), table["wire"].to_numpy()
    lost = {
        "sector": True,
        "region": (layers + 1) // 2 == (layer + 1) // 2,
        "superlayer": layers == layer,
        "stretch": (layers == layer) & (wire >= first_wire - 0.5) & (wire < first_wire + 29.5),
        "occupancy": False,
    }[fault] & (table["sector"].to_numpy() == sector)
    return table.filter(~lost), CAUSES[fault].format(sector=sector, superlayer=layer, region=(layer + 1) // 2)
