"""Any supported file to a table. The content decides the format, whatever the file is called."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator

import pyarrow as pa

from glmserve.core import spill
from glmserve.core.errors import RefusalError, quote
from glmserve.core.limits import Limits
from glmserve.tables.columnar import read_arrow, read_parquet
from glmserve.tables.delimited import read_csv
from glmserve.tables.json_data import from_json, parse_json
from glmserve.tables.table import Table
from glmserve.tables.workbook import read_workbook

# JSON under a comment or a Markdown fence is refused as JSON, which says more than reading it as CSV would.
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:(?://|```).*\n\s*)?(?:\{\s*["}]|\[\s*[{\[\]])')
_BINARY_READERS = {
    re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]"): read_parquet,
    re.compile(rb"ARROW1\0\0|\xff{4}"): read_arrow,
    re.compile(rb"PK\x03\x04"): read_workbook,
}
_BEST_DEFLATE_RATIO, _PIECE = 1032, 2**22


def looks_like_json(data: memoryview) -> bool:
    return _JSON_START.match(data[:4096]) is not None


def read_file(data: memoryview, encoding: str | None, limits: Limits) -> Table:
    data = unzipped(data, limits)
    start = bytes(data[:8])
    for signature, reader in _BINARY_READERS.items():
        if signature.match(start):
            return reader(data, limits)
    if start[:4] == b"\xd0\xcf\x11\xe0":
        raise RefusalError("invalid_data", "This is an old or password-protected Excel file. Save it as xlsx or CSV.")
    data = as_utf8(data, encoding)
    return from_json(parse_json(data, limits), limits) if looks_like_json(data) else read_csv(data, limits)


def unzipped(data: memoryview, limits: Limits) -> memoryview:
    if bytes(data[:2]) != b"\x1f\x8b":
        return data
    what = "The gzip data unpacks to {} or more"
    # The last four bytes state the size, modulo 4 GiB. In a file that is cut short they are noise.
    if (stated := int.from_bytes(data[-4:], "little")) <= _BEST_DEFLATE_RATIO * len(data):
        limits.check_unpacked(stated, len(data), "Unless it is cut short, the gzip data unpacks to {}")

    def pieces() -> Iterator[bytes]:
        try:
            with gzip.open(pa.BufferReader(pa.py_buffer(data))) as stream:
                while piece := stream.read(_PIECE):
                    limits.check_unpacked(stream.tell(), len(data), what)
                    yield piece
        except (OSError, EOFError, zlib.error) as error:
            raise RefusalError("invalid_data", f"The gzip data is damaged or cut short: {error}.") from None

    return spill.joined(pieces(), "The gzip data")


def as_utf8(data: memoryview, encoding: str | None) -> memoryview:
    try:
        if encoding is None or codecs.lookup(encoding).name == "utf-8":
            return data
        str(b"\0" * 4, encoding, "ignore")  # this refuses a codec that is not for text
        pieces = (bytes(data[start : start + _PIECE]) for start in range(0, len(data), _PIECE))
        return spill.joined((text.encode() for text in codecs.iterdecode(pieces, encoding)), "The file")
    except (LookupError, ValueError) as error:
        raise RefusalError(
            "invalid_data", f"The text cannot be read with the `encoding` {quote(encoding)}: {error}."
        ) from None
