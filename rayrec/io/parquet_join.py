"""Joins Parquet files without decoding their rows, which Arrow cannot do: their bytes are copied under one footer.

A footer is Thrift, and is read here as a dict of (type, value) by field number. The numbers are parquet.thrift's.
"""

import errno
import os
import struct
from pathlib import Path
from typing import IO, Any

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

from rayrec.io.parquet_output import start_writeback
from rayrec.io.storage.urls import ask, is_local

_MAGIC = b"PAR1"
_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _GROUP_OFFSET, _ORDINAL = 1, 5, 7
_CHUNK_OFFSET, _CHUNK_FACTS, _PAGE_OFFSETS = 2, 3, (9, 10, 11)
_SCALARS = {TType.BOOL: "Bool", TType.BYTE: "Byte", TType.I16: "I16", TType.I32: "I32", TType.I64: "I64"}
_SCALARS |= {TType.DOUBLE: "Double", TType.STRING: "Binary"}
_LOCAL_BYTES, _REMOTE_BYTES = 1 << 19, 16 << 20
"""What fits the CPU's cache, and what is worth a request."""

Struct = dict[int, tuple[int, Any]]


class JoinedParquet:
    """A file that takes the rows of one part after another. All are `ParquetOutput`s of one schema."""

    def __init__(self, path: str) -> None:
        self._path, self._rows = path, 0
        self._groups: list[bytes] = []
        Path(path).write_bytes(_MAGIC)

    def append(self, url: str) -> None:
        with open(self._path, "ab") as file:
            shift, own = file.tell() - len(_MAGIC), _copy_rows(url, file)
        self._rows += own[_ROWS][1]
        self._groups += [_encoded(_moved(group, shift)) for group in own[_ROW_GROUPS][1][1]]

    def finish(self, empty_file: str) -> None:
        """The schema and the metadata are those of a file without rows."""
        with open(empty_file, "rb") as file:
            _, fields = _read_footer(file)
        groups = TType.LIST, (TType.STRUCT, self._groups)
        footer = _encoded(fields | {_ROWS: (TType.I64, self._rows), _ROW_GROUPS: groups})
        with open(self._path, "ab") as file:
            file.write(footer + struct.pack("<I", len(footer)) + _MAGIC)


def _copy_rows(url: str, file: IO[bytes]) -> Struct:
    """Gives the part's footer."""
    with ask(url, lambda fs, path: fs.open(path, "rb", cache_type="none")) as part:
        end, footer = _read_footer(part)
        buffer = memoryview(bytearray(_LOCAL_BYTES if is_local(url) else _REMOTE_BYTES))
        for start in range(part.seek(len(_MAGIC)), end, len(buffer)):
            if part.readinto(piece := buffer[: end - start]) != len(piece):
                raise OSError(errno.EIO, f"{url} was cut short")
            file.write(piece)
            if file.tell() % _REMOTE_BYTES < len(buffer):
                start_writeback(file.name)
    if is_local(url):
        start_writeback(url)
    return footer


def _moved(group: Struct, shift: int) -> Struct:
    offsets = [(group, _GROUP_OFFSET)]
    for chunk in group[_COLUMNS][1][1]:
        offsets += [(chunk, _CHUNK_OFFSET), *((chunk[_CHUNK_FACTS][1], field) for field in _PAGE_OFFSETS)]
    for holder, field in offsets:
        if field in holder and holder[field][1]:  # 0 stands for none.
            holder[field] = TType.I64, holder[field][1] + shift
    group.pop(_ORDINAL, None)
    return group


def _read_footer(file: IO[bytes]) -> tuple[int, Struct]:
    """Also gives where it starts."""
    end = file.seek(-8, os.SEEK_END)
    [length] = struct.unpack("<I", file.read(4))
    return file.seek(end - length), _read(TCompactProtocol(TMemoryBuffer(file.read(length))), TType.STRUCT)


def _read(protocol: Any, kind: int) -> Any:
    if kind == TType.LIST:
        item_kind, count = protocol.readListBegin()
        items = [_read(protocol, item_kind) for _ in range(count)]
        protocol.readListEnd()
        return item_kind, items
    if kind != TType.STRUCT:
        return getattr(protocol, f"read{_SCALARS[kind]}")()
    fields = {}
    protocol.readStructBegin()
    while (field := protocol.readFieldBegin())[1] != TType.STOP:
        fields[field[2]] = field[1], _read(protocol, field[1])
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return fields


def _encoded(fields: Struct) -> bytes:
    _write(TCompactProtocol(buffer := TMemoryBuffer()), TType.STRUCT, fields)
    return bytes(buffer.getvalue())


def _write(protocol: Any, kind: int, value: Any) -> None:
    if kind == TType.STRUCT and isinstance(value, bytes):
        protocol.trans.write(value)
    elif kind == TType.LIST:
        protocol.writeListBegin(value[0], len(value[1]))
        for item in value[1]:
            _write(protocol, value[0], item)
        protocol.writeListEnd()
    elif kind == TType.STRUCT:
        protocol.writeStructBegin("")
        for number, field in value.items():
            protocol.writeFieldBegin("", field[0], number)
            _write(protocol, *field)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    else:
        getattr(protocol, f"write{_SCALARS[kind]}")(value)
