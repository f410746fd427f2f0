"""A table as it arrived. A column is typed only when it is asked for, so an unused one costs and breaks nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from glmserve.core import spill
from glmserve.core.arrays import Ints
from glmserve.core.columns import Column
from glmserve.core.errors import Notice, RefusalError, quote
from glmserve.core.frame import Frame, columns_behind, unknown_column
from glmserve.core.limits import Limits
from glmserve.core.parallel import ordered_map
from glmserve.schemas.data import Reading
from glmserve.tables.column_types import Raw, typed
from glmserve.tables.conventions import Conventions
from glmserve.tables.spooling import TooManyTextsError, kept_rows

# Roughly how many vectors of rows a request makes before it reserves its memory.
_VECTORS = 8


@dataclass(frozen=True)
class Table:
    raw: Mapping[str, Raw]
    n_rows: int
    conventions: Conventions = field(default_factory=Conventions)
    notices: list[Notice] = field(default_factory=list)
    is_typed: bool = False

    def typed(self, names: Iterable[str], reading: Reading, *, or_as_text: bool = False) -> "Table":
        """Just these columns, typed, with all their rows. `or_as_text` leaves one of too many texts as Arrow's."""
        chosen = list(dict.fromkeys(names))
        for name in (*chosen, *reading.types):
            if name not in self.raw:
                raise unknown_column(name, self.raw)
        given: dict[str, Any] = {
            "decimal": reading.decimal,
            "date_order": reading.date_order,
            "letter_case": reading.letter_case,
        }
        conventions = Conventions(**(vars(self.conventions) | {name: value for name, value in given.items() if value}))

        types = reading.types

        n_new = 0 if self.is_typed else len(chosen)
        spill.expect(8 * self.n_rows * (2 * n_new + _VECTORS), f"A table of {self.n_rows:,} rows")

        def one(name: str) -> Raw:
            raw = self.raw[name]
            try:
                column = typed(name, raw, types.get(name), conventions)
            except TooManyTextsError as error:
                if or_as_text:
                    return getattr(raw, "cells", raw)
                problem = f"{quote(name)} has {error.detail}, too many to use within the `memory_limit`."
                raise RefusalError(
                    "too_large", f"{problem} If they are numbers or dates, save them in a plain form."
                ) from None
            column.extent  # noqa: B018 - found here, while other threads work on other columns
            return column

        columns = dict(zip(chosen, ordered_map(one, chosen, self.n_rows), strict=True))
        return Table(columns, self.n_rows, conventions, self.notices, is_typed=True)

    def at_rows(self, rows: Ints | None) -> dict[str, Any]:
        """The columns of a typed table in some rows, or in all."""
        return {
            name: column
            if rows is None
            else column.take(rows)
            if isinstance(column, Column)
            else kept_rows(pa.table([column], [""]), rows)[0]
            for name, column in self.raw.items()
        }

    def frame(self, reading: Reading, limits: Limits) -> Frame:
        """The rows of a typed table that `where` keeps."""
        frame = Frame({name: c for name, c in self.raw.items() if isinstance(c, Column)}, self.n_rows, limits)
        if reading.where is None:
            return frame
        condition = frame[reading.where]
        if condition.type != "boolean":
            frame.refuse_infinite([reading.where])
            if condition.type == "text" or not np.isin(condition.numbers[~condition.missing], (0, 1)).all():
                raise RefusalError(
                    "invalid_request", f"`where` must be true or false, and {quote(reading.where)} is not."
                )
        frame = frame.take(np.flatnonzero(condition.values == 1))
        for name, column in frame.columns.items():
            if column.doubt is not None:  # the rows that raised the doubt may be gone
                frame.columns[name] = typed(name, column, reading.types.get(name), self.conventions)
        return frame

    def columns_for(self, variables: Iterable[str], reading: Reading, limits: Limits) -> list[str]:
        return columns_behind([*variables, *filter(None, [reading.where])], self.raw, limits)


def checked_names(names: Iterable[str], limits: Limits) -> list[str]:
    listed = list(names)
    limits.check("max_columns", len(listed), "The data has {} columns")
    seen: set[str] = set()
    for name in listed:
        if name in seen:
            raise RefusalError("invalid_data", f"Two columns are named {quote(name)}. Rename one of them.")
        seen.add(name)
    return listed


def is_row_labels(name: str, position: int) -> bool:
    """What R and pandas call the column in which they save a frame's row labels."""
    return (position == 0 and name in ("", "Unnamed: 0")) or name.startswith("__index_level_")
