"""The files of a simulated test beam."""

import numpy as np
import pyarrow as pa

from rayrec.detectors.psd.simulator.beam_test import BeamTest
from rayrec.detectors.psd.simulator.settings import BarSimulate

PEDESTAL_EVENTS = 2000


def simulated_files(settings: BarSimulate) -> list[list[str]]:
    *scan, flood = (f"run_{settings.first_run + point:04}.parquet" for point in range(settings.scan_points + 1))
    return [
        *([f"daq/{name}", f"tracker/{name}"] for name in scan),
        [f"flood/daq/{flood}", f"flood/truth/{flood}"],
        ["pedestal.parquet", "runs.parquet", *(["channels.parquet"] if settings.bars else [])],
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
    if not settings.bars:
        return [beam.pedestal_run(PEDESTAL_EVENTS), runs]
    sensors = [
        {"bar": bar.name, "axis": bar.axis, "centre": bar.centre, "half_width": bar.half_width, "position": position}
        | {"signal": name, "low_gain": bar.low_gain.get(name, ""), "time": bar.times.get(name, "")}
        for bar in beam.plane.bars
        for name, position in zip(bar.names, bar.positions, strict=True)
    ]
    return [beam.pedestal_run(PEDESTAL_EVENTS), runs.append_column("y", [beam.scan]), pa.Table.from_pylist(sensors)]
