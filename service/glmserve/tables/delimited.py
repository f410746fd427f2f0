"""CSV, with commas, semicolons, tabs or bars."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from glmserve.core import spill
from glmserve.core.arrays import Ints
from glmserve.core.errors import Notice, RefusalError, notice, quote
from glmserve.core.limits import Limits
from glmserve.tables.numbers import decimal_marks_in
from glmserve.tables.rules import QUOTED_NA, Clues
from glmserve.tables.sheets import HEAD_ROWS, Row, as_table, find_header, gather
from glmserve.tables.spooling import converted, spooled
from glmserve.tables.table import Table
from glmserve.tables.text import is_value

# Arrow's reader is many times faster, but slow to start and strict. Python's takes small and irregular files.
_LEAST_FOR_ARROW = 2**16
_LAST_BYTES, _PIECE = 2**13, 2**18
_SHORT_LINE, _COPIES_OF_A_LINE, _BYTES_PER_CELL = 2**12, 6, 80
_SEPARATORS = "\t;|,"
_LINE_END = re.compile(rb"[\r\n]")
_STATED_SEPARATOR = re.compile(rb'"?sep=(.)"?[\r\n]+')
# A stray quote makes one cell of the rest of the file, so the limit also bounds memory.
_LONGEST_CELL = 2**22
csv.field_size_limit(_LONGEST_CELL)


def read_csv(data: memoryview, skip_rows: int, limits: Limits) -> Table:
    if 0 in data[:8]:  # UTF-16 without a byte order mark would pass as UTF-8
        raise _not_utf8(0)
    data = data[3:] if bytes(data[:3]) == codecs.BOM_UTF8 else data
    stated = _STATED_SEPARATOR.match(data[:12])
    data = data[stated.end() :] if stated else data
    lines = _first_lines(data)
    separator = stated[1].decode("latin-1") if stated else _separator(lines)
    head = list(islice(_rows(_lines(data), separator), HEAD_ROWS))
    header = find_header([row for _, row in head])
    limits.check("max_columns", len(header.names), "The data has {} columns")
    # A blank line is no row of labels.
    below = [place for place in range(header.position + 1, len(head)) if head[place][1]]
    last = [header.position, *below][min(skip_rows, len(below))]
    first_cells = [cell for _, row in head[last + 1 :] for cell in row]
    header_line = "".join(lines[head[header.position][0] - 1 :][:1])
    clues = Clues(
        decimal_marks_in(first_cells),
        separator == ";",
        True,
        header_line.rstrip().endswith('"') and header_line[0] == '"',
    )

    spill.make_room(5 * len(data), "The file")
    # Allowing for line breaks inside quotes costs Arrow a pass of its own, on one thread.
    has_quotes = any(b'"' in piece for piece in _pieces(data))
    data = _with_quoted_na_marked(data, separator) if has_quotes else data
    body = None
    if len(data) >= _LEAST_FOR_ARROW and not _has_spaced_quotes(data, lines, separator):
        skipped = sum(len(line.encode()) for line in islice(_lines(data), head[last][0]))
        width = max(len(header.names), *(len(row) for _, row in head[last + 1 :][:2] or head[-1:]))
        body = _read_large(data[skipped:], separator, len(header.names), width, has_quotes=has_quotes)
    rows = islice(_rows(_lines(data), separator), last + 1, None)
    columns, notices = body or gather(rows, len(header.names))
    notices = header.notices + notices + _swallowed_rows(columns, separator)
    return as_table(header.names, columns, clues, notices, limits)


def _first_lines(data: memoryview) -> list[str]:
    """They are all split into cells at once, before the number of columns is known."""
    lines, size = [], 0
    for line in islice(_lines(data), HEAD_ROWS):
        size = _admit_line(line, size)
        lines.append(line)
    return lines


def _admit_line(line: str, size: int = 0) -> int:
    """Adds the memory that a line takes as cells to a size."""
    size += _COPIES_OF_A_LINE * len(line) + _BYTES_PER_CELL * max(map(line.count, _SEPARATORS))
    spill.limits().check("memory_limit", size, "The file's lines are so long that they need {} or more")
    return size


def _pieces(data: memoryview) -> Iterator[bytes]:
    """Each ends with a line, unless a line is longer than a cell may be."""
    start = 0
    while start < len(data):
        ending = _LINE_END.search(data, start + _PIECE, start + _PIECE + _LONGEST_CELL)
        end = ending.end() if ending else start + _PIECE + _LONGEST_CELL
        yield bytes(data[start:end])
        start = end


def _with_quoted_na_marked(data: memoryview, separator: str) -> memoryview:
    """Neither reader says which cells were in quotes. Inside a cell quotes are doubled, so only whole cells match."""
    if not any(_has_quoted_na(data[start : start + _PIECE + 3]) for start in range(0, len(data), _PIECE)):
        return data
    ends = re.escape(separator.encode("latin-1")) + rb"\r\n"
    quoted = re.compile(rb'"NA"(?<![^ ' + ends + rb']"NA")(?![^ ' + ends + rb"])")
    return spill.joined((quoted.sub(QUOTED_NA.encode(), piece) for piece in _pieces(data)), "The file")


def _has_quoted_na(piece: memoryview) -> bool:
    """Python's own search is slow where quotes are many, so numpy first looks for a quote before an N."""
    letters = np.frombuffer(piece, np.uint8)
    return bool(((letters[:-1] == ord('"')) & (letters[1:] == ord("N"))).any()) and b'"NA"' in bytes(piece)


def _has_spaced_quotes(data: memoryview, lines: list[str], separator: str) -> bool:
    """Arrow takes a quote after a space as part of the value."""
    is_spaced = any(f"{separator} " in line for line in lines)
    return is_spaced and re.search(re.escape(separator.encode()) + b' +"', data) is not None


def _swallowed_rows(columns: list[pa.ChunkedArray], separator: str) -> list[Notice]:
    """Two stray quotes in a column of text make one cell of the rows between them."""
    for column in columns if len(columns) > 1 else ():
        if not len(column) or is_value(column[0].as_py() or ""):
            continue
        if any((np.frombuffer(chunk.buffers()[2] or b"", np.uint8) == ord("\n")).any() for chunk in column.chunks):
            breaks, separators = (_counts(column, mark) for mark in ("\n", separator))
            if len(rows := np.flatnonzero((breaks > 0) & (separators == breaks * (len(columns) - 1)))):
                message = f"The cell {quote(column[rows[0]])} seems to hold whole rows. Look for a stray quote."
                return [notice("stray_quote", message, rows=rows)]
    return []


def _counts(column: pa.ChunkedArray, mark: str) -> Ints:
    return converted(column, lambda part: pc.count_substring(part, mark).fill_null(0).to_numpy())


def _lines(data: memoryview) -> Iterator[str]:
    try:
        text = io.TextIOWrapper(pa.BufferReader(pa.py_buffer(data)), "utf-8", newline="")
        # A line that is cut at this length is refused.
        for line in iter(partial(text.readline, spill.limits().memory_limit // _COPIES_OF_A_LINE + 1), ""):
            if len(line) > _SHORT_LINE:
                _admit_line(line)
            yield line
    except UnicodeDecodeError as error:
        raise _not_utf8(error.object[error.start]) from None


def _not_utf8(byte: int) -> RefusalError:
    return RefusalError(
        "invalid_data",
        f"The file is not UTF-8 text (it holds the byte 0x{byte:02X}). Save it as UTF-8, or name its `encoding`: "
        "'cp1252' for Excel's plain CSV in the West, 'utf-16' for its Unicode text.",
    )


def _rows(lines: Iterator[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of the line on which it ends."""
    ended = False

    def watched() -> Iterator[str]:
        nonlocal ended
        yield from lines
        ended = True

    reader, start = csv.reader(watched(), delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            if ended:
                problem = f"A quote opened on line {start} is never closed. Close or remove it."
                raise RefusalError("invalid_data", problem)
            start = reader.line_num + 1
            yield reader.line_num, row
    except csv.Error:
        problem = f"A quote opened on line {start} is never closed, or a cell has over {_LONGEST_CELL:,} characters."
        raise RefusalError("invalid_data", f"{problem} Close the quote, or shorten the cell.") from None


def _separator(lines: list[str]) -> str:
    """The one that splits the most lines alike. A comma loses ties, since it is also a decimal mark."""

    def agreement(separator: str) -> int:
        if separator not in text:
            return 0
        widths: Counter[int] = Counter()
        with suppress(csv.Error):  # an overlong cell is refused when the rows are read
            widths.update(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if row)
        return max((count for width, count in widths.items() if width > 1), default=0)

    text = "".join(lines)
    if lines and "," not in lines[0] and re.fullmatch(r"(-?[0-9]+(,[0-9]+)?\s*)+", "".join(lines[1:4])[:100]):
        is_one_column = all(re.fullmatch(r"(-?[0-9]+(,[0-9]+)?)?\s*", line) for line in lines[1:])
        if is_one_column:
            return ";"
    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else ","


def _read_large(
    body: memoryview, separator: str, n_names: int, width: int, *, has_quotes: bool
) -> tuple[list[pa.ChunkedArray], list[Notice]] | None:
    """Arrow reads all but the last lines, where notes may be. None if either part is irregular."""
    start = max(len(body) - _LAST_BYTES - 50 * n_names, 0)
    if (cut := re.compile(rb"\r\n?|\n").search(body, start)) is None:
        return None
    if (columns := _read_regular(body[: cut.end()], separator, n_names, width, has_quotes=has_quotes)) is None:
        return None
    try:
        ends, notices = gather(_rows(_lines(body[cut.end() :]), separator), len(columns))
    except RefusalError:
        return None  # reading from the top finds the line's number
    return [pa.chunked_array(a.chunks + b.chunks) for a, b in zip(columns, ends, strict=True)], notices


def _read_regular(
    body: memoryview, separator: str, n_names: int, width: int, *, has_quotes: bool
) -> list[pa.ChunkedArray] | None:
    """The columns, if every row has the same number of cells."""
    names = [str(index) for index in range(width)]
    options = (
        # With threads the reader parses many blocks ahead, which a file that is spilled has no memory for.
        pyarrow.csv.ReadOptions(column_names=names, block_size=2**22, use_threads=spill.memory() is None),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes, ignore_empty_lines=width > 1),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    try:
        if spill.memory() is None:
            table = pyarrow.csv.read_csv(pa.py_buffer(body), *options)
        else:
            with pyarrow.csv.open_csv(pa.py_buffer(body), *options) as reader:
                table = spooled(reader, reader.schema)
    except pa.ArrowInvalid:
        return None
    columns: list[pa.ChunkedArray] = table.columns
    in_quotes = not table.num_rows or (columns[-1][-1].as_py() or "").endswith(("\r", "\n"))
    if in_quotes or any(extra.null_count < len(extra) for extra in columns[n_names:]):
        return None
    return columns[:n_names]
