"""CSV, with commas, semicolons, tabs or bars."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from glmserve.core.errors import Notice, RefusalError
from glmserve.core.limits import Limits
from glmserve.tables.conventions import Conventions
from glmserve.tables.numbers import decimal_mark_in
from glmserve.tables.sheets import HEAD_ROWS, Header, Row, as_table, find_header, gather
from glmserve.tables.table import Table

# Arrow's reader is many times faster, but slow to start and strict. Python's takes small and irregular files.
_LEAST_FOR_ARROW = 2**16
_STATED_SEPARATOR = re.compile(rb'"?sep=(.)"?[\r\n]+')
csv.field_size_limit(2**30)


def read_csv(data: memoryview, limits: Limits) -> Table:
    data = data[3:] if bytes(data[:3]) == codecs.BOM_UTF8 else data
    stated = _STATED_SEPARATOR.match(data[:12])
    data = data[stated.end() :] if stated else data
    lines = list(islice(_lines(data), HEAD_ROWS))
    separator = stated[1].decode("latin-1") if stated else _separator(lines)
    head = list(islice(_rows(_lines(data), separator), HEAD_ROWS))
    header = find_header([row for _, row in head])
    limits.check("max_columns", len(header.names), "The data has {} columns")
    seen = decimal_mark_in([cell for _, row in head[header.position + 1 :] for cell in row])
    conventions = Conventions(seen_decimal=seen, semicolons=separator == ";")

    columns, notices = None, list[Notice]()
    if len(data) >= _LEAST_FOR_ARROW and not any(f'{separator} "' in line for line in lines):
        skipped = sum(len(line.encode()) for line in islice(_lines(data), head[header.position][0]))
        columns = _read_regular(data[skipped:], separator, header, head)
    if columns is None:
        columns, notices = gather(islice(_rows(_lines(data), separator), header.position + 1, None), len(header.names))
    return as_table(header.names, columns, conventions, notices, limits)


def _lines(data: memoryview) -> Iterator[str]:
    try:
        for line in io.TextIOWrapper(pa.BufferReader(pa.py_buffer(data)), "utf-8", newline=""):
            if "\0" in line:
                raise UnicodeDecodeError("utf-8", b"\0", 0, 1, "binary")
            yield line
    except UnicodeDecodeError as error:
        raise RefusalError(
            "invalid_data",
            f"The file is not UTF-8 text (it holds the byte 0x{error.object[error.start]:02X}). Save it as UTF-8, or "
            "name its `encoding`: 'cp1252' for Excel's plain CSV in the West, 'utf-16' for its Unicode text.",
        ) from None


def _rows(lines: Iterator[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of the line on which it ends."""
    ended = False

    def watched() -> Iterator[str]:
        nonlocal ended
        yield from lines
        ended = True

    reader, start = csv.reader(watched(), delimiter=separator, skipinitialspace=True), 1
    for row in reader:
        if ended:
            raise RefusalError("invalid_data", f"A quote opened on line {start} is never closed. Close or remove it.")
        start = reader.line_num + 1
        yield reader.line_num, row


def _separator(lines: list[str]) -> str:
    """The one that splits the most lines alike. A comma loses ties, since it is also a decimal mark."""

    def agreement(separator: str) -> int:
        if separator not in text:
            return 0
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if row)
        return max((count for width, count in widths.items() if width > 1), default=0)

    text = "".join(lines)
    if lines and "," not in lines[0] and re.fullmatch(r"(-?[0-9]+(,[0-9]+)?\s*)+", "".join(lines[1:4])[:100]):
        is_one_column = all(re.fullmatch(r"(-?[0-9]+(,[0-9]+)?)?\s*", line) for line in lines[1:])
        if is_one_column:
            return ";"
    scores = {separator: agreement(separator) for separator in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else ","


def _read_regular(
    body: memoryview, separator: str, header: Header, head: list[tuple[int, Row]]
) -> list[pa.ChunkedArray] | None:
    """The columns, if every row has the same number of cells."""
    width = max(len(header.names), *(len(row) for _, row in head[header.position + 1 :][:2] or head[-1:]))
    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns: list[pa.ChunkedArray] = table.columns
    ends_oddly = "\n" in (columns[-1][-1].as_py() or "") or sum(c[-1].is_valid for c in columns) < 2 <= width
    if ends_oddly or any(extra.null_count < len(extra) for extra in columns[len(header.names) :]):
        return None
    return columns[: len(header.names)]
