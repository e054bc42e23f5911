"""Shorthands for the readers' tests."""

import gzip

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from rayrec.core.inputs import InputKind
from rayrec.core.settings import Input
from rayrec.io.readers import read_batches

BAR = InputKind({"left": pa.float32(), "right": pa.float32()})
CLUSTERS = InputKind({"cluster": pa.int32(), "wire": pa.float32()}, {"label": pa.float64()}, grouped=True)


def write(path, columns, **options):
    table = pa.table(columns)
    with path.open("w+b") as file:
        if path.suffix == ".parquet":
            pq.write_table(table, file, **options)
        elif path.suffix == ".csv":
            pyarrow.csv.write_csv(table, file)
        elif path.suffix == ".gz":
            with gzip.open(file, "wb") as packed:
                pyarrow.csv.write_csv(table, packed)
        else:
            import uproot

            arrays = {name: table[name].to_numpy() for name in table.column_names}
            with uproot.recreate(file) as root:
                root.mktree("tree", {name: values.dtype for name, values in arrays.items()})
                if table.num_rows:
                    root["tree"].extend(arrays)
    return path


def batches(path, kind=BAR, run=None, **keys):
    return list(read_batches(str(path), Input(path=str(path), **keys), kind, run))


def rows(path, kind=BAR, run=None, **keys):
    """Every row as (run, event, columns...)."""
    return [(batch.run, *row.values()) for batch in batches(path, kind, run, **keys) for row in batch.table.to_pylist()]


def shrink_batches(patch, size):
    """Lets a few rows reach the code that only large files would."""
    for module in ("grouping", "formats.parquet", "readers", "formats.root", "formats.memory"):
        patch.setattr(f"rayrec.io.{module}.BATCH_ROWS", size)
    patch.setattr("rayrec.io.grouping._FAN_IN", 3)
