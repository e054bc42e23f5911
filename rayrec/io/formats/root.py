"""ROOT files: a TTree or an RNTuple, a range of entries at a time."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import awkward as ak
import pyarrow as pa
import uproot
from fsspec.implementations.local import LocalFileOpener

from rayrec.core.errors import InputError, LayoutError, suggest
from rayrec.io.formats.datafile import BATCH_ROWS, Chunk, DataFile, IndexedFile, blamed_on, entries_from, open_binary
from rayrec.io.formats.request import match_name
from rayrec.io.storage.urls import filesystem, is_local, is_storage_fault

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_CHUNK_BYTES = 32 << 20
_DAMAGED = "it is cut short, damaged or not a ROOT file"


class _RootTable(IndexedFile):
    root_class: str

    @abstractmethod
    def no_values(self, name: str) -> ak.Array:
        """An empty array of a column's type."""

    def arrow_type(self, name: str) -> pa.DataType | None:
        """None for a C++ class that uproot cannot read."""
        try:
            return ak.to_arrow(self.no_values(name), extensionarray=False).type
        except Exception as error:
            if is_storage_fault(error):
                raise
            return None


class Tree(_RootTable):
    """A TTree. Each leaf of a leaf list is a column, `branch.leaf`."""

    root_class = "TTree"

    def __init__(self, url: str, tree: Any) -> None:
        self.url = url
        self.entries = range(tree.num_entries)
        self._tree = tree
        branches = {path: branch for path, branch in tree.iteritems() if not branch.branches}
        self._uses = Counter(branch.name for branch in tree.itervalues())
        self._leaves: dict[str, tuple[Any, str | None]] = {}
        for path, branch in branches.items():
            name = branch.name if self._uses[branch.name] == 1 else path
            if any("[" in leaf.member("fTitle") for leaf in branch.member("fLeaves")):
                name = name.partition("[")[0]  # An array's branch is often named with its length, `adc[32]`.
            leaves = [leaf.member("fName") for leaf in branch.member("fLeaves")]
            self._leaves |= (
                {f"{name}.{leaf}": (branch, leaf) for leaf in leaves} if leaves[1:] else {name: (branch, None)}
            )
        self.names = list(self._leaves)

    def no_values(self, name: str) -> ak.Array:
        branch, leaf = self._leaves[name]
        values = branch.interpretation.awkward_form(branch.file).length_zero_array()
        return values[leaf] if leaf else values

    def starts(self, wanted: Iterable[str]) -> Iterable[int]:
        """Those of the branch with the longest baskets, so that only short ones are decompressed twice."""
        with blamed_on(self.url, _DAMAGED):
            return min((self._leaves[name][0].entry_offsets[:-1] for name in wanted), key=len, default=[])

    def chunks(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Chunk]:
        branches = {id(branch): branch for branch, _ in map(self._leaves.__getitem__, wanted)}
        with blamed_on(self.url, _DAMAGED):
            for branch in branches.values():
                if isinstance(branch.interpretation, uproot.interpretation.identify.UnknownInterpretation):
                    raise LayoutError(self.url, f"branch '{branch.name}' holds a C++ type that cannot be read")
            stored_bytes = sum(branch.uncompressed_bytes for branch in branches.values())
        step = max(1, min(BATCH_ROWS, int(self._tree.num_entries) * _CHUNK_BYTES // max(1, stored_bytes)))
        step = 1 << (step.bit_length() - 1)  # A power of two, as windows are, which then need no copy.
        stream = self._iterate(branches, step)
        for first in self.entries[::step]:
            rows = min(step, self.entries.stop - first)
            with blamed_on(self.url, f"entries {first} to {first + rows - 1} cannot be read"):
                arrays = next(stream)
                columns = {}
                for name in wanted:
                    branch, leaf = self._leaves[name]
                    columns[name] = arrays[id(branch)][leaf] if leaf else arrays[id(branch)]
                table = _table(columns, rows)
            yield Chunk(table, entries_from(first))

    def _iterate(self, branches: Mapping[int, Any], step: int) -> Iterator[dict[int, ak.Array]]:
        start, stop = self.entries.start, self.entries.stop
        if any(self._uses[branch.name] > 1 for branch in branches.values()):
            # `iterate` finds a branch by its bare name, so it could take another object's member.
            for first in self.entries[::step]:
                end = min(first + step, stop)
                yield {key: branch.array(entry_start=first, entry_stop=end) for key, branch in branches.items()}
            return
        # It shares requests between branches, and keeps a basket that spans two steps.
        steps = {"entry_start": start, "entry_stop": stop, "step_size": step}
        for arrays in self._tree.iterate(filter_branch=lambda branch: id(branch) in branches, how=dict, **steps):
            yield {key: arrays[branch.name] for key, branch in branches.items()}


class NTuple(_RootTable):
    """An RNTuple. Each member of a record is a column, `record.member`."""

    root_class = "RNTuple"

    def __init__(self, url: str, ntuple: Any) -> None:
        self.url = url
        self.entries = range(ntuple.num_entries)
        self._ntuple = ntuple
        fields = dict(ntuple.iteritems())
        self.names = [name for name, field in fields.items() if not field.keys()]

    def no_values(self, name: str) -> ak.Array:
        return self._ntuple[name].array(entry_stop=0)

    def starts(self, wanted: Iterable[str]) -> Iterable[int]:
        return [cluster.num_first_entry for cluster in self._ntuple.cluster_summaries]

    def chunks(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Chunk]:
        # uproot decodes whole clusters, whatever range it is asked for.
        for cluster in self._ntuple.cluster_summaries:
            first = max(cluster.num_first_entry, self.entries.start)
            rows = min(cluster.num_first_entry + cluster.num_entries, self.entries.stop) - first
            if rows <= 0:
                continue
            with blamed_on(self.url, f"entries {first} to {first + rows - 1} cannot be read"):
                arrays = {name: self._ntuple[name].array(entry_start=first, entry_stop=first + rows) for name in wanted}
                table = _table(arrays, rows)
            for start in range(0, rows, BATCH_ROWS):
                yield Chunk(table.slice(start, BATCH_ROWS), entries_from(first + start))


def _table(columns: Mapping[str, ak.Array], rows: int) -> pa.Table:
    if any(len(values) != rows for values in columns.values()):
        raise ValueError("a branch has fewer entries than its tree")
    arrays = [ak.to_arrow(values, extensionarray=False) for values in columns.values()]
    return pa.Table.from_arrays(arrays, names=list(columns))


class RootFile:
    def __init__(self, url: str, directory: Any) -> None:
        self.url = url
        self._directory = directory
        self.cycles = directory.keys(filter_classname=lambda name: name in _TREE_CLASSES)
        self.trees = list(dict.fromkeys(key.rpartition(";")[0] for key in self.cycles))

    def tree(self, name: str | None) -> Tree | NTuple:
        """A name without a cycle means the last one: the earlier cycles are partial copies of it."""
        if not self.trees:
            raise LayoutError(self.url, "it holds no TTree or RNTuple")
        if name is None and len(self.trees) > 1:
            raise LayoutError(self.url, f"it holds several trees; set `tree` to one of: {', '.join(self.trees[:20])}")
        key = self.trees[0] if name is None else match_name(self.url, name, self.trees + self.cycles)
        if key is None:
            raise LayoutError(self.url, f"there is no tree '{name}'; {suggest(str(name), self.trees)}")
        with blamed_on(self.url, f"tree '{key}' is damaged"):
            tree = self._directory[key]
            return Tree(self.url, tree) if isinstance(tree, uproot.TTree) else NTuple(self.url, tree)


@contextmanager
def open_root(url: str) -> Iterator[RootFile]:
    options = {"object_cache": None, "array_cache": None, "use_threads": False}
    with open_binary(url, cache_type="none") as stream:
        with blamed_on(url, _DAMAGED):
            size = stream.seek(0, 2)
            # With a URL, uproot merges the requests for nearby baskets and sends them together.
            is_remote = not is_local(url) and not isinstance(stream, LocalFileOpener)
            remote = filesystem(url)[0].storage_options if is_remote else {}
            file = uproot.ReadOnlyFile(url if is_remote else stream, **options, **remote)
        with file:
            if size < file.fEND:
                raise InputError(url, f"it is cut short: it has {size:,} of its {file.fEND:,} bytes")
            with blamed_on(url, "it is damaged, or its writer never closed it"):
                root = RootFile(url, file.root_directory)
            yield root


@contextmanager
def open_tree(url: str, name: str | None) -> Iterator[DataFile]:
    with open_root(url) as file:
        yield file.tree(name)
