"""Any supported file to a table. The content decides the format, whatever the file is called."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from itertools import chain, pairwise

import pyarrow as pa

from glmserve.core import spill
from glmserve.core.errors import RefusalError, quote
from glmserve.core.limits import Limits
from glmserve.schemas.data import Upload
from glmserve.tables.columnar import read_arrow, read_parquet
from glmserve.tables.delimited import read_csv
from glmserve.tables.json_data import from_json, parse_json
from glmserve.tables.table import Table
from glmserve.tables.workbook import read_workbook

# JSON under a comment or a Markdown fence is refused as JSON, which says more than reading it as CSV would.
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:(?://|```).*\n\s*)?(?:\{\s*["}]|\[\s*[{\[\]])')
_TYPED_READERS = {
    re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]"): read_parquet,
    re.compile(rb"ARROW1\0\0|\xff{4}"): read_arrow,
}
_NO_TABLES = {
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}|....ftyp(?:hei|avif|mif1)": "a picture",
    rb"RIFF....(?:WAVE|AVI )|ID3[\2-\4]|OggS\0|\0...ftyp": "a sound or a film",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|\?xml|svg)": "a web page or an XML document",
    rb"SQLite format 3": "a database",
    rb"RD[XA][23]\n|X\n\0\0\0[\2\3]": "an R object",
    rb"<stata_dta>|\$FL[23]@|\0{12}\xc2\xea\x81\x60": "a file of Stata, SPSS or SAS",
    rb"BZh[1-9]1AY|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!\x1a": "an archive, and not gzip",
}
_BEST_DEFLATE_RATIO, _PIECE = 1032, 2**22
# Members are looked for only this far, so that a large file is read no slower.
_MOST_SEARCHED = 2**24


def looks_like_json(data: memoryview) -> bool:
    return _JSON_START.match(data[:4096]) is not None


def read_file(data: memoryview, upload: Upload, encoding: str | None, limits: Limits) -> Table:
    data = unzipped(data, limits)
    start = bytes(data[:64])
    if start[:4] == b"PK\x03\x04":
        return read_workbook(data, upload.sheet, upload.skip_rows, limits)
    if start[:4] == b"\xd0\xcf\x11\xe0":
        raise RefusalError("invalid_data", "This is an old or password-protected Excel file. Save it as xlsx or CSV.")
    for signature, kind in _NO_TABLES.items():
        if re.match(signature, start, re.DOTALL):
            problem = f"The file is not a table that can be read, but {kind}."
            raise RefusalError("invalid_data", f"{problem} Send CSV, JSON, Parquet, Arrow or xlsx.")
    for pattern, reader in _TYPED_READERS.items():
        if pattern.match(start):
            refuse_layout(upload)
            return reader(data, limits)
    data = as_utf8(data, encoding)
    refuse_layout(upload, is_csv=not looks_like_json(data))
    if looks_like_json(data):
        return from_json(parse_json(data, limits), limits)
    return read_csv(data, upload.skip_rows, limits)


def refuse_layout(upload: Upload, *, is_csv: bool = False) -> None:
    """For data that is no workbook."""
    if upload.sheet is not None:
        raise RefusalError("invalid_request", "`sheet` applies only to an xlsx file that is sent with the request.")
    if upload.skip_rows and not is_csv:
        raise RefusalError("invalid_request", "`skip_rows` applies only to a CSV or xlsx file sent with the request.")


def unzipped(data: memoryview, limits: Limits) -> memoryview:
    if bytes(data[:2]) != b"\x1f\x8b":
        return data
    what = "The gzip data unpacks to {} or more"
    limits.check_unpacked(_stated_size(data), len(data), "Unless it is cut short, the gzip data unpacks to {}")

    def pieces() -> Iterator[bytes]:
        try:
            with gzip.open(pa.BufferReader(pa.py_buffer(data))) as stream:
                while piece := stream.read(_PIECE):
                    limits.check_unpacked(stream.tell(), len(data), what)
                    yield piece
        except (OSError, EOFError, zlib.error) as error:
            raise RefusalError("invalid_data", f"The gzip data is damaged or cut short: {error}.") from None

    return spill.joined(pieces(), "The gzip data")


def _stated_size(data: memoryview) -> int:
    """Each member ends with its size, modulo 4 GiB. In a file that is cut short those four bytes are noise.

    A member is known by a header like the first one's but for its time. Six bytes all but never match by chance.
    """
    header = re.compile(re.escape(bytes(data[:4])) + b"...." + re.escape(bytes(data[8:10])), re.DOTALL)
    starts = chain((found.start() for found in header.finditer(data[:_MOST_SEARCHED])), [len(data)])
    members = ((int.from_bytes(data[end - 4 : end], "little"), end - start) for start, end in pairwise(starts))
    return sum(size for size, length in members if size <= _BEST_DEFLATE_RATIO * length)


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
