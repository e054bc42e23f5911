"""Finds the columns that a job asks for among a file's."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from rayrec.core.errors import JobError, LayoutError, suggest
from rayrec.core.inputs import AS_STORED, KEPT
from rayrec.core.settings.inputs import MILLIMETRES, Source
from rayrec.io.formats.columns import Column, element_type, is_array
from rayrec.io.formats.datafile import DataFile

_INDEXED = re.compile(r"([^\[]+)((?:\[[^\[\]]+\]\s*)+)")
_WHOLE = re.compile(r"[0-9]{1,18}")
_GAP = re.compile(r"(?<=[^\W\d_])[ _](?=[^\W_])|(?<=\d)[ _](?=[^\W\d_])")
_NUMBER = r"(?: ?(?:ids?|no|nr|nb|num|number|idx|index))"
_CHANNEL = re.compile(
    rf"(?:.+ |[fvi]|hits?|adc|tdc|qdc)?(?:ch|chn|chnl|chan|channel)s?{_NUMBER}?"
    rf"|(?:.+ )?(?:det|detector|pmt|si ?pm|mppc|sensor|cell|strip|pixel|copy|hits?){_NUMBER}"
    r"|ids?|idx|index|det|sensor|strip"
)


def folded(name: str) -> str:
    """One spelling for `wire_1`, `Wire 1` and `WIRE1`."""
    return _GAP.sub("", " ".join(name.casefold().split()))


def stem(spelling: str) -> str:
    """`adc` of `adc[3]`."""
    indexed = _INDEXED.fullmatch(spelling)
    return indexed[1] if indexed else spelling


def names_channels(name: str) -> bool:
    """Whether a column is called as DAQs and simulations call their channel numbers."""
    words = re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", name.rpartition(".")[2])
    return _CHANNEL.fullmatch(" ".join(words.casefold().split())) is not None


def names_boards(name: str) -> bool:
    return re.fullmatch(r"(?:board|brd|module)(?:id|no|nr|num|number)?", folded(name.rpartition(".")[2])) is not None


def match_name(url: str, name: str, names: Sequence[str]) -> str | None:
    """The one name that is spelt the same or, failing that, differs only in case, spaces and underscores."""
    wanted = folded(name)
    matches = [other for other in names if other == name] or [other for other in names if folded(other) == wanted]
    if len(matches) > 1:
        listed = " and ".join(f"'{match}'" for match in matches[:3])
        raise LayoutError(url, f"'{name}' is ambiguous, as the file has both {listed}")
    return matches[0] if matches else None


def check_keys(where: str, source: Source, known: Collection[str], lengths: Collection[str]) -> None:
    """Refuses a key of `columns` or `units` that would have no effect."""
    for name in source.columns:
        if name not in known:
            raise JobError(f"unknown key '{name}' in {where}columns; {suggest(name, known)}")
    for name in source.units or {}:
        if name not in lengths:
            hint = suggest(name, lengths) if lengths else "none is"
            raise JobError(f"'{name}' in {where}units is not a length that is read here; {hint}")


@dataclass(frozen=True)
class Request:
    """The columns to read, by rayrec's names. `lengths` and `gaps` are as in `InputKind`."""

    source: Source
    required: Mapping[str, pa.DataType]
    optional: Mapping[str, pa.DataType]
    lengths: Collection[str] = ()
    gaps: Collection[str] = ()

    def spellings(self, names: Iterable[str]) -> list[str]:
        return [self.source.columns.get(own, own) for own in (name.removeprefix(KEPT) for name in names)]

    def find(self, file: DataFile) -> dict[str, Column]:
        """The kept columns come last. Those that are read as stored have yet to be `settled`."""
        found = {}
        for name, kind in sorted({**self.required, **self.optional}.items(), key=lambda item: item[0].startswith(KEPT)):
            (spelling,) = self.spellings([name])
            if column := self._locate(file, spelling, kind):
                own = name.removeprefix(KEPT)
                unit = (self.source.units or {}).get(name, "mm") if name in self.lengths else "mm"
                found[name] = replace(column, scale=MILLIMETRES[unit], gaps=own in self.gaps, unchanged=own != name)
            elif name in self.required or name in self.source.columns:
                raise self._lacking(file, spelling)
        return found if self.source.channel or self.source.by_position else _guarded(file, found)

    def stored_name(self, file: DataFile, spelling: str) -> str:
        if (stored := _named(file, spelling)) is None:
            raise self._lacking(file, spelling)
        return stored

    def _locate(self, file: DataFile, spelling: str, kind: pa.DataType) -> Column | None:
        if stored := _named(file, spelling):
            return Column(stored, kind)
        indexed = _INDEXED.fullmatch(spelling)
        if not indexed or not (stored := _named(file, indexed[1])):
            return None
        keys = [key.strip() for key in re.findall(r"[^\[\],]+(?=[\],])", indexed[2])]
        depth = len(self.source.channel_columns)
        if len(keys) < depth:
            example = indexed[1] + "".join(f"[{name}]" for name in self.source.channel_columns)
            raise LayoutError(file.url, f"'{spelling}' needs a number for each column of `channel`, as in {example}")
        if not all(map(_WHOLE.fullmatch, keys[depth:])):
            return None
        return Column(stored, kind, tuple(map(int, keys[depth:])), channel=tuple(keys[:depth]))

    def _lacking(self, file: DataFile, spelling: str) -> LayoutError:
        taken = {folded(other) for other in self.spellings([*self.required, *self.optional])}
        others = [other for other in file.names if other and folded(other) not in taken]
        hint = suggest(stem(spelling), others) if others else f"it has only: {', '.join(file.names[:20])}"
        if file.counts_columns and spelling.isdigit():
            hint = f"it has {len(file.names)}, numbered from 0"
        return LayoutError(file.url, f"there is no column '{spelling}'; {hint}")


def _named(file: DataFile, spelling: str) -> str | None:
    stored = match_name(file.url, spelling, file.names)
    if stored is None and file.counts_columns:
        if _WHOLE.fullmatch(spelling) and int(spelling) < len(file.names):
            return file.names[int(spelling)]
        bare = {name.lstrip("#%/ "): name for name in file.names}  # The header may be a comment.
        match = match_name(file.url, spelling.lstrip("#%/ "), list(bare))
        return bare[match] if match else None
    return stored


def _guarded(file: DataFile, columns: dict[str, Column]) -> dict[str, Column]:
    """Marks the elements that must not come from lists of hits, with the vectors that may hold such hits' channels."""
    guarded = [name for name, column in columns.items() if column.indices and not column.gaps]
    if not guarded:
        return columns
    # Where the readings are called `adc_ch`, `tdc_ch` is no list of channels either.
    endings = {folded(columns[name].stored)[-2:] for name in guarded if names_channels(columns[name].stored)}
    named = (name for name in filter(names_channels, file.names) if folded(name)[-2:] not in endings)
    beside = tuple(name for name in named if is_vector(file, name))
    return columns | {name: replace(columns[name], beside=beside) for name in guarded}


def is_vector(file: DataFile, name: str) -> bool:
    kind = file.arrow_type(name)
    return kind is not None and is_array(kind)


def settled(file: DataFile, columns: Mapping[str, Column]) -> dict[str, Column]:
    """Gives each column that is read as stored its one type for the whole file."""
    types: dict[str, pa.DataType] = {}
    found = dict(columns)
    for name, column in columns.items():
        if column.type != AS_STORED:
            continue
        if column.stored not in types:
            types[column.stored] = file.settled_type(column.stored) or pa.float64()
        kind = types[column.stored]
        for _ in range(len(column.indices)):
            kind = element_type(kind)
        if column.channel and is_array(kind):
            kind = element_type(kind)
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if not column.unchanged:
            is_whole = pa.types.is_integer(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind)
            kind = pa.int64() if is_whole else pa.float64()
        found[name] = replace(column, type=kind, as_stored=True)
    return found
