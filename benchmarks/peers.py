"""What a user would write without rayrec's engine. Each Ray peer runs in a process of its own.

python -m benchmarks.peers MODEL OUTPUT INPUT...    prints the seconds that each input folder took
"""

import json
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rayrec
from rayrec.core.arrays import Arrays
from rayrec.engine.local import private_ray
from rayrec.io.parquet_output import encoding

ROWS = 4096
"""Per call of the network. Whole blocks would fall out of the cache and flatter rayrec."""
WIDTHS = {"bar": (6, 32, 32, 32, 1), "wires": (6, 12, 6, 12, 6)}


def torch_function(kind: str) -> Callable[[Arrays], Arrays]:
    """A 3×32 MLP for the bar, or the paper's autoencoder for the wires. The weights do not affect the time."""
    import torch

    layers = [part for sizes in pairwise(WIDTHS[kind]) for part in (torch.nn.Linear(*sizes), torch.nn.ReLU())]
    network = torch.nn.Sequential(*layers[:-1]).requires_grad_(False)

    def apply(batch: Arrays) -> Arrays:
        names = [name for name in batch if name != "event"]
        columns = np.array([batch[name] for name in names], np.float32)
        with torch.inference_mode():
            y = torch.cat([network(part / 112) for part in torch.from_numpy(columns).T.split(ROWS)]).numpy()
        if kind == "bar":
            return {"event": batch["event"], "x": y[:, 0]}
        return {"event": batch["event"], **dict(zip(names, np.where(columns == 0, 112 * y.T, columns), strict=True))}

    return apply


def stock_ray_data(model_folder: str, output: str, *inputs: str) -> list[float]:
    """rayrec's own model between Ray Data's reader and writer, with rayrec's options for the output."""
    import ray

    ray.data.DataContext.get_current().enable_progress_bars = False
    model, seconds = rayrec.load_model(model_folder), []
    first_rows = next(pq.ParquetFile(min(Path(inputs[0]).iterdir())).iter_batches(100))
    options = encoding(model(pa.table(first_rows)).drop_columns("run").schema)

    def apply(batch: pa.Table) -> pa.Table:
        return model(batch).drop_columns("run")  # rayrec has the run in its folder's name.

    for number, folder in enumerate(inputs):
        started = time.perf_counter()
        rows = ray.data.read_parquet(folder).map_batches(apply, batch_size=None, batch_format="pyarrow")
        rows.write_parquet(f"{output}/{number}", **options)
        seconds.append(time.perf_counter() - started)
    return seconds


if __name__ == "__main__":
    with private_ray():
        print(f"\nseconds: {json.dumps(stock_ray_data(*sys.argv[1:]))}", flush=True)
