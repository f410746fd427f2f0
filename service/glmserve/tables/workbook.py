"""One sheet of an xlsx workbook."""

import io
import zipfile
import zlib
from datetime import timedelta
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from glmserve.core.columns import number_label
from glmserve.core.errors import RefusalError, quote, suggestion
from glmserve.core.limits import Limits
from glmserve.tables.numbers import decimal_marks_in
from glmserve.tables.rules import Clues
from glmserve.tables.sheets import HEAD_ROWS, as_table, find_header, gather
from glmserve.tables.table import Table
from glmserve.tables.text import is_value
from glmserve.tables.workbook_size import WorkbookSize

_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, EOFError, LookupError, RuntimeError)


class _Sheet(NamedTuple):
    name: str
    part: str
    is_visible: bool


def read_workbook(data: memoryview, sheet: str | None, skip_rows: int, limits: Limits) -> Table:
    try:
        values = _chosen_values(data, sheet, limits)
    except (*_DAMAGE, ValueError, OverflowError) as error:
        raise RefusalError(
            "invalid_data", f"The file is not an xlsx workbook that can be read: {error}. Save it as xlsx or CSV."
        ) from None
    header = find_header([_texts(row) for row in values[:HEAD_ROWS]])
    first = header.position + 1 + skip_rows
    body = values[first:]
    # A note typed beside the table makes a column of its own, with no name.
    names = header.names + [""] * (len(values[0]) - len(header.names))
    limits.check("max_columns", len(names), "The data has {} columns")
    columns, notices = gather(enumerate(map(_texts, body), first + 1), len(names))
    marks = decimal_marks_in([value for row in body[:HEAD_ROWS] for value in row if isinstance(value, str)])
    pointed = {index for row in body for index, value in enumerate(row) if isinstance(value, float) and value % 1}
    return as_table(names, columns, Clues(marks, is_sheet=True), header.notices + notices, limits, pointed)


def _chosen_values(data: memoryview, wanted: str | None, limits: Limits) -> list[list[Any]]:
    """Those of the sheet that is named, or else of the first visible one that holds a table."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if "xl/workbook.xml" not in archive.namelist():
        raise RefusalError("invalid_data", "This zip archive is not a table. Send the CSV or xlsx file itself.")
    size = WorkbookSize(archive, limits)
    sheets = _worksheets(archive)
    # Excel allows no two names that differ only in letter case.
    choices = [own for own in sheets if (own.is_visible if wanted is None else own.name.lower() == wanted.lower())]
    if not choices:
        problem = "no visible sheet. Name one in `sheet`" if wanted is None else f"no sheet {quote(wanted)}"
        names = [own.name for own in sheets]
        raise RefusalError("invalid_request", f"The workbook has {problem}. {suggestion(wanted or '', names)}")
    workbook, first_filled = CalamineWorkbook.from_filelike(io.BytesIO(data)), list[list[Any]]()
    for own in choices:
        size.admit_sheet(own.part)
        values = _values(workbook.get_sheet_by_name(own.name), size)
        if len(choices) == 1 or _holds_a_table(values):
            return values
        first_filled = first_filled or values
    return first_filled


def _holds_a_table(values: list[list[Any]]) -> bool:
    """Notes are words, with a figure here and there. A table has a column that is mostly figures, or many rows."""
    head = [_texts(row) for row in values[:HEAD_ROWS]]
    if not any(cell.strip() for row in head for cell in row):
        return False
    header = find_header(head)
    body = [row for row in head[header.position + 1 :] if any(row)]
    has_figures = any(2 * sum(map(is_value, column)) > len(body) for column in zip(*body, strict=True))
    repeats = all(len({*column}) < len(body) for column in zip(*body, strict=True))
    return len(body) >= 2 and (has_figures or (repeats and sum(map(bool, header.names)) > 1))


def _values(sheet: CalamineSheet, size: WorkbookSize) -> list[list[Any]]:
    """A label merged over several rows belongs to each of them."""
    values: list[list[Any]] = sheet.to_python()
    top, left = sheet.start or (0, 0)
    for (first, column), (last, last_column) in sheet.merged_cell_ranges or ():
        if column == last_column and 0 <= first - top < len(values) and 0 <= column - left < len(values[0]):
            label = values[first - top][column - left]
            if isinstance(label, str) and first > top:
                rows = values[first - top : last - top + 1]
                size.admit_texts(len(label.encode()) * len(rows))
                for row in rows:
                    row[column - left] = label
    return values


def _texts(row: list[Any]) -> list[str]:
    numbers = (value / timedelta(days=1) if isinstance(value, timedelta) else value for value in row)
    return [number_label(value) if isinstance(value, float) else str(value) for value in numbers]


def _worksheets(archive: zipfile.ZipFile) -> list[_Sheet]:
    """Without the sheets that hold only a chart."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links if link.attrib["Type"].endswith("/worksheet")}
    sheets = []
    for element in ElementTree.fromstring(archive.read("xl/workbook.xml")).findall(".//{*}sheet"):
        own = {name.rpartition("}")[2]: value for name, value in element.items()}
        if own["id"] in targets:
            part = "xl/" + targets[own["id"]].removeprefix("/").removeprefix("xl/")
            sheets.append(_Sheet(own["name"], part, own.get("state", "visible") == "visible"))
    return sheets
