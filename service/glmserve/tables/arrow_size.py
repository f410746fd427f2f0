"""How large Arrow data is once unpacked. Its messages say so, but pyarrow tells only after unpacking them."""

import contextlib
import struct
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

# Positions of fields in the tables of Arrow's Message.fbs.
_MESSAGE_HEADER, _DICTIONARY_DATA, _BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 1, 2, 3
_MARKER = b"\xff\xff\xff\xff"


class Unpacked(NamedTuple):
    """`at_once` is the most that a reader holds: the dictionaries, and the largest batch."""

    total: int
    at_once: int


def unpacked_size(data: memoryview) -> Unpacked:
    """Of the compressed buffers, as far as the messages can be followed. Damage is left for the reader to report."""
    total, dictionaries, largest = 0, 0, 0
    with contextlib.suppress(pa.ArrowException, OSError, struct.error):
        start = _first_message(data)
        for message in pa.ipc.MessageReader.open_stream(pa.py_buffer(data[start:])):
            total += (size := sum(_buffer_sizes(message)))
            if message.type == "dictionary" and not largest:  # a later one mostly takes the place of an earlier one
                dictionaries += size
            else:
                largest = max(largest, size)
    return Unpacked(total, dictionaries + largest)


def _first_message(data: memoryview) -> int:
    """A file's footer says where its batches are, since not every writer puts a proper stream before them."""
    if bytes(data[:4]) == _MARKER:
        return 0
    footer = bytes(data[-10 - struct.unpack("<i", data[-10:-6])[0] : -10])
    lists = (_child(footer, _followed(footer, 0), field) for field in (2, 3))  # dictionaries, record batches
    return min((_read("<q", footer, at + 4) for at in lists if at and _read("<I", footer, at)), default=8)


def _buffer_sizes(message: pa.Message) -> Iterator[int]:
    meta = message.metadata.to_pybytes()
    batch = _child(meta, _followed(meta, 0), _MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = _child(meta, batch, _DICTIONARY_DATA)
    if message.type in ("dictionary", "record batch") and _child(meta, batch, _BATCH_COMPRESSION):
        buffers = _child(meta, batch, _BATCH_BUFFERS)
        listed = meta[buffers + 4 : buffers + 4 + 16 * _read("<I", meta, buffers)]
        for offset, length in struct.iter_unpack("<qq", listed):
            if length:  # a compressed buffer starts with its full length, or with -1 if it was left as it is
                yield max(_read("<q", message.body, offset), length)


def _read(layout: str, buffer: bytes, position: int) -> int:
    return int(struct.unpack_from(layout, buffer, position)[0])


def _followed(buffer: bytes, position: int) -> int:
    return position + _read("<I", buffer, position)


def _child(buffer: bytes, table: int, field: int) -> int:
    """Where a FlatBuffers table's field points, or 0 if it is absent."""
    fields, slot = table - _read("<i", buffer, table), 4 + 2 * field
    offset = _read("<H", buffer, fields + slot) if slot < _read("<H", buffer, fields) else 0
    return offset and _followed(buffer, table + offset)
