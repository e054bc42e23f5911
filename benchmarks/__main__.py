"""Times rayrec and its peers side by side, on simulated data, and prints Markdown tables."""

import argparse
import getpass
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import (
    chambers,
    components,
    drift,
    features,
    hits,
    interfaces,
    kan,
    planes,
    production,
    release,
    scaling,
    throughput,
    training,
)
from benchmarks.data import Data
from benchmarks.measure import Unavailable, hardware, on_cores
from benchmarks.table import fill, markdown

BENCHMARKS = {
    function.__name__: function
    for function in (
        *(throughput.bar, throughput.wires, throughput.cores, kan.kan, chambers.finding, chambers.hipo),
        *(components.readers, hits.hits, components.api, training.training, training.waiting, throughput.startup),
        *(throughput.files, throughput.storage, production.planning, production.archive),
        *(production.memory, production.streaming),
        *(drift.drift, planes.planes, release.release, scaling.nodes, scaling.workers, scaling.fits),
        *(interfaces.interfaces, interfaces.formats, features.features, throughput.sizing),
    )
}


def parse() -> argparse.Namespace:
    listing = "\n".join(f"  {name:10} {function.__doc__}" for name, function in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"benchmarks:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run; by default all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, which show only that each benchmark runs")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put each table in its marked place in this page")
    parser.add_argument("--crowded", type=Path, metavar="CSV", help="clusters to search, with a tracks.csv beside it")
    cache = Path(tempfile.gettempdir(), f"rayrec-benchmarks-{getpass.getuser()}")
    parser.add_argument("--cache", type=Path, default=cache, help="for the data, up to 15 GB (default: %(default)s)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {min(unknown)}; the names are {', '.join(BENCHMARKS)}")
    if options.quick and options.write:
        parser.error("--quick measures nothing worth writing down")
    for path in filter(None, (options.write, options.crowded)):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    return options


def main() -> int:
    options, exit_status = parse(), 0
    crowded = options.crowded and options.crowded.resolve()
    data = Data(options.cache.resolve() / ("quick" if options.quick else "full"), options.quick, crowded)
    for name in options.names or BENCHMARKS:
        started = time.monotonic()
        print(f"## {name}: {BENCHMARKS[name].__doc__}\n", flush=True)
        try:
            with on_cores(2):
                rows = list(BENCHMARKS[name](data))
        except Unavailable as reason:
            print(f"Skipped: {reason}\n")
            continue
        except Exception:
            traceback.print_exc()
            exit_status = 1
            continue
        command = f"python -m benchmarks {name}" + (
            f" --crowded {crowded.name}" * (name == "finding") if crowded else ""
        )
        table = (
            f"{markdown(rows, judged=not options.quick)}\n\n`{command}{' --quick' * options.quick}` on {hardware()}."
        )
        print(f"{table} It took {time.monotonic() - started:.0f} s.\n", flush=True)
        if options.write:
            options.write.write_text(fill(options.write.read_text("utf-8"), name, table), "utf-8")
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
