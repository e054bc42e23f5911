"""Copies a HIPO file with one bank replaced. All other bytes of every event, and the tags of records, stay."""

import json
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

import cramjam
import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.core.errors import InputError
from rayrec.io.formats.datafile import blamed_on, open_binary
from rayrec.io.formats.hipo import open_hipo
from rayrec.io.formats.hipo_layout import DAMAGED, HEADER_BYTES, MAGIC, FileLayout, RecordHeader, file_layout
from rayrec.io.storage.temporary import temporary_folder

EVENT_HEADER_BYTES, BANK_HEADER_BYTES = 16, 8
"""An event starts with a word, its size and its tag. A bank starts with its group, item, type and size."""
TEXT, TABLE = 6, 11
SCHEMA_GROUP, SCHEMA_AS_JSON, SCHEMA_IN_BRIEF = 120, 1, 2
INDEX_GROUP, INDEX_ITEM = 32111, 1
PLAIN, LZ4, LZ4_BEST = 0, 1, 2
TYPE_LETTERS = {"int8": "B", "int16": "S", "int32": "I", "int64": "L", "float32": "F", "float64": "D"}
Pieces = Sequence[bytes | memoryview]


@dataclass(frozen=True)
class NewBank:
    name: str
    group: int
    item: int
    entry: Array
    """Per row, the place of its event in the file. They ascend. An event without rows gets no bank."""
    columns: Arrays


@dataclass(frozen=True)
class _Record:
    header: RecordHeader
    user_header: bytes
    sizes: Array
    """Of each event, in bytes."""
    events: Array


def copy_with_bank(url: str, path: str, bank: NewBank) -> None:
    """Writes to a local path, a record at a time, compressed with LZ4 as every HIPO library reads it."""
    with ExitStack() as cleanup:
        source = cleanup.enter_context(open_binary(url, cache_type="none"))
        with blamed_on(url, DAMAGED):
            layout = file_layout(url, source)
            if layout.byte_order != "<":
                raise InputError(url, "it is big-endian, which cannot be exported; copy it with a HIPO library first")
            is_standard = _is_standard(source, layout)
        if not is_standard:
            standard = os.path.join(cleanup.enter_context(temporary_folder("rayrec-hipo-")), "standard.hipo")
            with open_hipo(url) as chain, blamed_on(url, DAMAGED):
                chain.skim(standard, "lz4")
            source = cleanup.enter_context(open(standard, "rb"))
            layout = file_layout(url, source)
        with open(path, "wb") as target:
            _write_file(target, _records(url, source, layout, bank))


def _is_standard(source: IO[bytes], layout: FileLayout) -> bool:
    """oxihipo can also store records by column, and with other compressions. A file has one kind."""
    source.seek(layout.records)
    return RecordHeader.read(source).compression >> 28 <= LZ4_BEST


def _records(url: str, source: IO[bytes], layout: FileLayout, bank: NewBank) -> Iterator[tuple[RecordHeader, Pieces]]:
    """The dictionary and then the events, compressed. Faults here are the source's, and never the target's."""
    with blamed_on(url, DAMAGED):
        source.seek(layout.dictionary)
        dictionary = _read_record(source)
        schemas, replaced = _with_schema(url, dictionary, bank)
        yield _compressed(dictionary, [len(schema) for schema in schemas], schemas)
        source.seek(layout.records)
        first = 0
        while source.tell() < layout.trailer:
            record = _read_record(source)
            yield _compressed(record, *_with_bank(record, replaced, *_encoded(bank, first, len(record.sizes))))
            first += len(record.sizes)
        if len(bank.entry) and bank.entry[-1] >= first:
            raise InputError(url, "its records hold fewer events than its index lists")


def _write_file(target: IO[bytes], records: Iterator[tuple[RecordHeader, Pieces]]) -> None:
    target.seek(HEADER_BYTES)
    listed = []
    for header, pieces in records:
        listed.append((target.tell(), 4 * header.words, header.events, header.tag, header.second_tag))
        target.writelines([header.packed(), *pieces])
    trailer, (_, dictionary_bytes, *_) = target.tell(), listed.pop(0)
    table = b"".join(
        struct.pack(f"<{len(listed)}{kind}", *(row[k] for row in listed)) for k, kind in enumerate("QIIQQ")
    )
    index = _event([(INDEX_GROUP, INDEX_ITEM, TABLE, table)])
    version, mark = header.bits & 0xFF, header.mark
    blank = RecordHeader(0, 0, HEADER_BYTES // 4, 0, 0, version, 0, mark, 0, 0, 0, 0)
    header, pieces = _compressed(_Record(blank, b"", np.zeros(0), np.zeros(0)), [len(index)], [index])
    target.writelines([header.packed(), *pieces])
    target.seek(0)
    target.write(
        struct.pack("<4s7I2Q8x", MAGIC, 1, HEADER_BYTES // 4, 0, 0, version, dictionary_bytes, mark, 0, trailer)
    )


def _read_record(source: IO[bytes]) -> _Record:
    header = RecordHeader.read(source)
    body = memoryview(source.read(header.body_bytes))[4 * header.header_words - HEADER_BYTES :]
    start = header.index_bytes + header.user_bytes + -header.user_bytes % 4
    if header.compression >> 28 == PLAIN:
        content = np.array(body)
    else:
        content = np.empty(start + header.event_bytes + 3, np.uint8)  # The last word may be padded.
        packed = body[: len(body) - (header.bits >> 24 & 3)]
        content = content[: cramjam.lz4.decompress_block_into(packed, content.data, len(content))]
    sizes = content[: 4 * header.events].view("<u4").astype(np.int64)
    if len(sizes) < header.events or start + sizes.sum() > len(content) or (sizes < EVENT_HEADER_BYTES).any():
        raise ValueError("a record's index does not match its events")
    return _Record(header, content[header.index_bytes : start].tobytes(), sizes, content[start : start + sizes.sum()])


def _compressed(like: _Record, sizes: Array | list[int], events: Pieces) -> tuple[RecordHeader, Pieces]:
    index, event_bytes = np.array(sizes, "<u4").tobytes(), int(np.sum(sizes))
    body = memoryview(cramjam.lz4.compress_block(b"".join([index, like.user_header, *events]), store_size=False))
    padding = -len(body) % 4
    words = (len(body) + padding) // 4
    header = like.header._replace(
        words=HEADER_BYTES // 4 + words,
        header_words=HEADER_BYTES // 4,
        events=len(sizes),
        index_bytes=len(index),
        bits=like.header.bits & ~(0b1111 << 22) | padding << 24,
        event_bytes=event_bytes,
        compression=LZ4 << 28 | words,
    )
    return header, [body, bytes(padding)]


def _event(banks: list[tuple[int, int, int, bytes]]) -> bytes:
    content = b"".join(struct.pack("<HBBI", group, item, kind, len(data)) + data for group, item, kind, data in banks)
    return struct.pack("<4sI8x", b"EVNT", EVENT_HEADER_BYTES + len(content)) + content


def _words(events: Array) -> Array:
    """The 32-bit word that starts at each byte."""
    return np.ndarray((max(len(events) - 3, 0),), "<u4", events, strides=(1,))


def _find_banks(record: _Record, wanted: Sequence[tuple[int, int]]) -> tuple[Array, Array, Array]:
    """The event, start and end of each bank with one of these groups and items. It walks all events in step."""
    words, ends = _words(record.events), np.cumsum(record.sizes)
    event, at = np.arange(len(ends)), ends - record.sizes + EVENT_HEADER_BYTES
    keys, found = [group | item << 16 for group, item in wanted], [np.zeros((3, 0), np.int64)]
    while keys and len(event):
        more = at + BANK_HEADER_BYTES <= ends[event]
        event, at = event[more], at[more]
        key, after = words[at] & 0xFFFFFF, at + BANK_HEADER_BYTES + (words[at + 4] & 0xFFFFFF)
        if (after > ends[event]).any():
            raise ValueError("a bank is longer than its event")
        found += [np.array([event, at, after])[:, match] for own in keys if (match := key == own).any()]
        at = after
    event, starts, stops = np.hstack(found)
    return event, starts, stops


def _with_schema(url: str, dictionary: _Record, bank: NewBank) -> tuple[list[bytes], list[tuple[int, int]]]:
    """The dictionary's events with the bank's schema in place of any other, and the ids of the banks to drop."""
    ends, dropped, replaced = np.cumsum(dictionary.sizes), set(), []
    for event, start, stop in zip(*_find_banks(dictionary, [(SCHEMA_GROUP, SCHEMA_IN_BRIEF)]), strict=True):
        brief = dictionary.events[start + BANK_HEADER_BYTES : stop].tobytes().decode()  # {name/group/item}{columns}
        name, group, item = brief[1 : brief.index("}")].rsplit("/", 2)
        if name.strip() == bank.name:
            dropped.add(event)
            replaced.append((int(group), int(item)))
        elif (int(group), int(item)) == (bank.group, bank.item):
            raise InputError(url, f"its bank {name} has the group and item of {bank.name}, {group} and {item}")
    types = {name: TYPE_LETTERS[values.dtype.name] for name, values in bank.columns.items()}
    entries = [{"name": name, "type": letter, "info": ""} for name, letter in types.items()]
    in_full = json.dumps({"name": bank.name, "group": bank.group, "item": bank.item, "info": "", "entries": entries})
    in_brief = f"{{{bank.name}/{bank.group}/{bank.item}}}{{{','.join(map('/'.join, types.items()))}}}"
    texts = {SCHEMA_AS_JSON: in_full, SCHEMA_IN_BRIEF: in_brief}
    kept = [part.tobytes() for n, part in enumerate(np.split(dictionary.events, ends)[:-1]) if n not in dropped]
    return [*kept, _event([(SCHEMA_GROUP, item, TEXT, text.encode()) for item, text in texts.items()])], replaced


def _encoded(bank: NewBank, first: int, events: int) -> tuple[Array, Array]:
    """The size of the bank in each event of a record, and those banks' bytes. A bank holds one column after another."""
    rows = slice(*np.searchsorted(bank.entry, [first, first + events]))
    event = bank.entry[rows] - first
    counts = np.bincount(event, minlength=events)
    table_bytes = counts * sum(values.itemsize for values in bank.columns.values())
    sizes = (table_bytes + BANK_HEADER_BYTES) * (counts > 0)
    starts, content = np.cumsum(sizes) - sizes, np.empty(sizes.sum(), np.uint8)
    _words(content)[starts[counts > 0]] = bank.group | bank.item << 16 | TABLE << 24
    _words(content)[starts[counts > 0] + 4] = table_bytes[counts > 0]
    row, column_start = np.arange(len(event)) - (np.cumsum(counts) - counts)[event], starts[event] + BANK_HEADER_BYTES
    for values in bank.columns.values():
        at_each_byte = np.ndarray((max(len(content) - values.itemsize + 1, 0),), values.dtype, content, strides=(1,))
        at_each_byte[column_start + row * values.itemsize] = values[rows]
        column_start += counts[event] * values.itemsize
    return sizes, content


def _with_bank(record: _Record, replaced: list[tuple[int, int]], added: Array, content: Array) -> tuple[Array, Pieces]:
    """The events' new sizes, and their bytes in pieces: the old bank is cut out, and the new one comes last."""
    event, starts, stops = _find_banks(record, replaced)
    ends, added_ends, gains = np.cumsum(record.sizes), np.cumsum(added), added > 0
    sizes = record.sizes + added - np.bincount(event, stops - starts, len(ends)).astype(np.int64)
    _words(record.events)[ends - record.sizes + 4] = sizes
    # Each edit swaps a stretch of the old bytes for one of the new, and one of the two is empty.
    cuts = np.array([starts, stops, 0 * event, 0 * event])
    edits = np.hstack([cuts, np.array([ends, ends, added_ends - added, added_ends])[:, gains]])
    old, new, pieces, done = record.events.data, content.data, list[memoryview](), 0
    for start, stop, new_start, new_stop in edits[:, np.argsort(edits[0])].T.tolist():
        pieces += old[done:start], new[new_start:new_stop]
        done = stop
    return sizes, [*pieces, old[done:]]
