"""The first sheet of an xlsx workbook."""

import io
import re
import zipfile

from python_calamine import CalamineError, CalamineWorkbook

from glmserve.core.columns import number_label
from glmserve.core.errors import RefusalError
from glmserve.core.limits import Limits
from glmserve.tables.conventions import Conventions
from glmserve.tables.numbers import decimal_mark_in
from glmserve.tables.sheets import HEAD_ROWS, as_table, find_header, gather
from glmserve.tables.table import Table

_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+[0-9]+:([A-Z]+)([0-9]+)"')
# The reader holds every cell of the sheet's rectangle, filled or not.
_BYTES_PER_CELL = 40


def read_workbook(data: memoryview, limits: Limits) -> Table:
    try:
        _admit(zipfile.ZipFile(io.BytesIO(data)), limits)
        values = CalamineWorkbook.from_filelike(io.BytesIO(data)).get_sheet_by_index(0).to_python()
    except (CalamineError, zipfile.BadZipFile) as error:
        raise RefusalError("invalid_data", f"The file is not an xlsx workbook that can be read: {error}.") from None
    head = [[_text(value) for value in row] for row in values[:HEAD_ROWS]]
    header = find_header(head)
    body = values[header.position + 1 :]
    # A note typed beside the table makes a column of its own, with no name.
    names = header.names + [""] * (len(values[0]) - len(header.names))
    columns, notices = gather(enumerate(([_text(v) for v in row] for row in body), header.position + 2), len(names))
    has_fractions = any(isinstance(value, float) and not value.is_integer() for row in body for value in row)
    seen = "." if has_fractions else decimal_mark_in([cell for row in head for cell in row])
    return as_table(names, columns, Conventions(seen_decimal=seen), notices, limits)


def _text(value: object) -> str:
    return number_label(value) if isinstance(value, float) else str(value)


def _admit(archive: zipfile.ZipFile, limits: Limits) -> None:
    limits.check(
        "max_decompressed_size", sum(item.file_size for item in archive.infolist()), "The workbook unpacks to {}"
    )
    for name in archive.namelist():
        if name.endswith("/sheet1.xml"):
            with archive.open(name) as sheet:
                last = _LAST_CELL.search(sheet.read(4096))
            if last:
                n_columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last[1])))
                size = _BYTES_PER_CELL * n_columns * int(last[2])
                limits.check("max_decompressed_size", size, "The cells up to the sheet's last one take {}")
