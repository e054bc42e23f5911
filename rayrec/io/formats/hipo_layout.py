"""The bytes of a HIPO file: a header, a record with the dictionary, records of events, and an index of those."""

import struct
from typing import IO, NamedTuple

from rayrec.core.errors import InputError

HEADER_BYTES = 56
"""Of the file's header, and of each record's."""
MAGIC, OLD_MAGIC, BIG_ENDIAN_MAGIC = b"HIPO", b"HREC", b"OPIH"
"""The C++ library began its files with the old word until 2022. Nothing else in them differs."""
DAMAGED = "it is cut short, damaged or not a HIPO file"


class FileLayout(NamedTuple):
    magic: bytes
    dictionary: int
    """Where it starts, in bytes, as do the others."""
    records: int
    trailer: int

    @property
    def byte_order(self) -> str:
        return ">" if self.magic == BIG_ENDIAN_MAGIC else "<"


def file_layout(url: str, stream: IO[bytes]) -> FileLayout:
    """Checks that the file is whole. oxihipo reads one that is cut between two records without a word."""
    stream.seek(0)
    header = stream.read(HEADER_BYTES)
    if len(header) < HEADER_BYTES or header[:4] not in (MAGIC, OLD_MAGIC, BIG_ENDIAN_MAGIC):
        raise InputError(url, DAMAGED)
    order = FileLayout(header[:4], 0, 0, 0).byte_order
    header_words, index_bytes, dictionary_bytes, trailer = struct.unpack(f"{order}8xI4xI4xI12xQ8x", header)
    if not trailer:
        raise InputError(url, "it has no trailer, so its writer has not finished, or died")
    size = stream.seek(0, 2)
    stream.seek(min(trailer, size))
    if trailer + HEADER_BYTES > size or trailer + 4 * struct.unpack(f"{order}I", stream.read(4))[0] > size:
        raise InputError(url, f"it is cut short: it has {size:,} bytes, and its last record starts at {trailer:,}")
    dictionary = 4 * header_words + index_bytes
    return FileLayout(header[:4], dictionary, min(dictionary + dictionary_bytes, trailer), trailer)


class RecordHeader(NamedTuple):
    words: int
    """Its whole length, in words of four bytes."""
    number: int
    header_words: int
    events: int
    index_bytes: int
    bits: int
    """The version and, in two bits each from bit 20, the padding of the user header, events and compressed bytes."""
    user_bytes: int
    mark: int
    event_bytes: int
    compression: int
    """The method in the top four bits, and the compressed length in words in the others."""
    tag: int
    second_tag: int

    @classmethod
    def read(cls, stream: IO[bytes], byte_order: str = "<") -> "RecordHeader":
        header = cls(*struct.unpack(f"{byte_order}10I2Q", stream.read(HEADER_BYTES)))
        if 4 * header.words < HEADER_BYTES:
            raise ValueError("a record is shorter than its header")
        return header

    @property
    def body_bytes(self) -> int:
        return 4 * self.words - HEADER_BYTES

    def packed(self, byte_order: str = "<") -> bytes:
        return struct.pack(f"{byte_order}10I2Q", *self)
