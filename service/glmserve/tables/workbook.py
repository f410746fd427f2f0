"""The first sheet of an xlsx workbook."""

import io
import re
import zipfile
import zlib
from datetime import timedelta
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from glmserve.core.columns import number_label
from glmserve.core.errors import RefusalError
from glmserve.core.limits import Limits
from glmserve.tables.conventions import Conventions
from glmserve.tables.numbers import decimal_mark_in
from glmserve.tables.sheets import HEAD_ROWS, as_table, find_header, gather
from glmserve.tables.table import Table

_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})([0-9]{1,9})"[^>]*(?<!/)>')
# The reader holds every cell of the sheet's rectangle, filled or not.
_BYTES_PER_CELL = 40
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, EOFError, LookupError, RuntimeError)


def read_workbook(data: memoryview, limits: Limits) -> Table:
    try:
        _admit(zipfile.ZipFile(io.BytesIO(data)), limits)
        values = _values(CalamineWorkbook.from_filelike(io.BytesIO(data)).get_sheet_by_index(0))
    except (*_DAMAGE, ValueError, OverflowError) as error:
        raise RefusalError(
            "invalid_data", f"The file is not an xlsx workbook that can be read: {error}. Save it as xlsx or CSV."
        ) from None
    header = find_header([_texts(row) for row in values[:HEAD_ROWS]])
    body = values[header.position + 1 :]
    # A note typed beside the table makes a column of its own, with no name.
    names = header.names + [""] * (len(values[0]) - len(header.names))
    limits.check("max_columns", len(names), "The data has {} columns")
    columns, notices = gather(enumerate(map(_texts, body), header.position + 2), len(names))
    seen = decimal_mark_in([value for row in body[:HEAD_ROWS] for value in row if isinstance(value, str)])
    pointed = {index for row in body for index, value in enumerate(row) if isinstance(value, float) and value % 1}
    return as_table(names, columns, Conventions(seen_decimal=seen), header.notices + notices, limits, pointed)


def _values(sheet: CalamineSheet) -> list[list[Any]]:
    """A blank row is an empty list, and a label merged over several rows belongs to each of them."""
    values: list[list[Any]] = sheet.to_python()
    top, left = sheet.start or (0, 0)
    for (first, column), (last, last_column) in sheet.merged_cell_ranges or ():
        if column == last_column and 0 <= first - top < len(values) and 0 <= column - left < len(values[0]):
            label = values[first - top][column - left]
            for row in values[first - top : last - top + 1] if isinstance(label, str) and first > top else ():
                row[column - left] = label
    return [row if not index or row.count("") < len(row) else [] for index, row in enumerate(values)]


def _texts(row: list[Any]) -> list[str]:
    numbers = (value / timedelta(days=1) if isinstance(value, timedelta) else value for value in row)
    return [number_label(value) if isinstance(value, float) else str(value) for value in numbers]


def _admit(archive: zipfile.ZipFile, limits: Limits) -> None:
    """Only cells with a value count: the size that a sheet states may be absent, or take in mere formatting."""
    limits.check(
        "max_decompressed_size", sum(item.file_size for item in archive.infolist()), "The workbook unpacks to {}"
    )
    n_columns, n_rows, overlap = 0, 0, b""
    with archive.open(_first_sheet(archive)) as sheet:
        while piece := sheet.read(2**22):
            places = _FILLED_CELL.findall(overlap + piece)
            for letters in {letters for letters, _ in places}:
                n_columns = max(n_columns, sum((c - 64) * 26**power for power, c in enumerate(reversed(letters))))
            n_rows, overlap = max([n_rows, *(int(row) for _, row in places[-1:])]), piece[-200:]
            size = _BYTES_PER_CELL * n_columns * n_rows
            limits.check("max_decompressed_size", size, "The cells up to the sheet's last one take {}")


def _first_sheet(archive: zipfile.ZipFile) -> str:
    sheet = ElementTree.fromstring(archive.read("xl/workbook.xml")).findall(".//{*}sheet")[0]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    target = targets[{name.rpartition("}")[2]: value for name, value in sheet.items()}["id"]]
    return "xl/" + target.removeprefix("/").removeprefix("xl/")
