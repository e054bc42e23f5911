"""What a user would write without rayrec. Each Ray peer runs in a process of its own.

python -m benchmarks.peers bar|wires OUTPUT INPUT...    prints the seconds that each input folder took
"""

import json
import sys
import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from rayrec.core.arrays import Arrays
from rayrec.engine.local import private_ray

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


def stock_ray_data(kind: str, output: str, *inputs: str) -> list[float]:
    import ray

    ray.data.DataContext.get_current().enable_progress_bars = False
    function, seconds = torch_function(kind), []
    for number, folder in enumerate(inputs):
        started = time.perf_counter()
        ray.data.read_parquet(folder).map_batches(function, batch_size=None).write_parquet(f"{output}/{number}")
        seconds.append(time.perf_counter() - started)
    return seconds


if __name__ == "__main__":
    with private_ray():
        print(f"\nseconds: {json.dumps(stock_ray_data(*sys.argv[1:]))}", flush=True)
