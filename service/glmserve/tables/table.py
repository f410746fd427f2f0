"""A table as it arrived. A column is typed only when it is asked for, so an unused one costs and breaks nothing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from glmserve.core import spill
from glmserve.core.arrays import Ints
from glmserve.core.columns import Column, ColumnType
from glmserve.core.convention import PLAIN, Convention
from glmserve.core.errors import Notice, RefusalError, listing, quote
from glmserve.core.expressions.syntax import as_name, as_text
from glmserve.core.frame import Frame, columns_behind, unknown_column
from glmserve.core.limits import Limits
from glmserve.core.parallel import ordered_map
from glmserve.schemas.data import Reading
from glmserve.tables.column_types import Raw, typed
from glmserve.tables.numbers import decimal_marks_in
from glmserve.tables.rules import NO_CLUES, Clues, Rules
from glmserve.tables.spelling import respelled
from glmserve.tables.spooling import TooManyTextsError, kept_rows

# Roughly how many vectors of rows a request makes before it reserves its memory.
_VECTORS = 8
# A level is a Python object, which cannot be spilled, and has copies while it is read or written.
_BYTES_PER_LEVEL = 200
_NO_ROWS = np.empty(0, np.intp)


class Subtotals(NamedTuple):
    """Rows that sum others, and the column and the labels that name them."""

    rows: Ints
    column: str
    labels: list[str]


@dataclass(slots=True)  # never changed, but a frozen class is slow to make for a one-row request
class Table:
    """`empty_rows` have no filled cell. They are no data, but keep their places so that results line up with rows.

    `remembered` is how a model read each of its columns, if these are new rows for it.
    """

    raw: Mapping[str, Raw]
    n_rows: int
    clues: Clues = NO_CLUES
    notices: list[Notice] = field(default_factory=list)
    is_typed: bool = False
    empty_rows: Ints = field(default_factory=lambda: _NO_ROWS)
    subtotals: Subtotals | None = None
    remembered: Mapping[str, Convention] = field(default_factory=dict)

    def to_remember(self, column: Column) -> Convention:
        """How one of this table's columns was read. Numbers that came as such showed no decimal mark."""
        if column.type != "number":
            return column.convention
        decimal = column.convention.decimal or "unseen"
        return replace(column.convention, decimal=decimal, had_semicolons=self.clues.semicolons, spellings=None)

    def for_model(self, conventions: Mapping[str, Convention]) -> "Table":
        """As new rows. Only a model's own numbers, not a label such as 3.1, can show that the decimal mark is new."""
        clues = self.clues
        if clues.mark and not self.is_typed and any(own.decimal in (".", ",") for own in conventions.values()):
            numbers = {name.casefold() for name, own in conventions.items() if own.decimal}
            columns = (getattr(raw, "cells", raw) for name, raw in self.raw.items() if name.casefold() in numbers)
            first = [cell for cells in columns for cell in cells.slice(0, 100).drop_null().to_pylist()]  # type: ignore[union-attr]
            clues = replace(clues, marks=decimal_marks_in(first))
        return replace(self, clues=clues, remembered=conventions)

    def spelled_as(self, texts: Iterable[str | None], limits: Limits) -> "Table":
        """With the columns named as some variables or formulas name them, where only letter case differs."""
        raw = respelled(self.raw, [text for text in texts if text and text not in self.raw], self.remembered, limits)
        return self if raw is self.raw else replace(self, raw=raw)

    def typed(
        self, names: Iterable[str], reading: Reading, *, factors: Collection[str] = (), is_kept: bool = False
    ) -> "Table":
        """Just these columns, typed, with all their rows.

        `is_kept` is for columns that are only stored or echoed. One of too many texts then stays as Arrow has it.
        """
        chosen = list(dict.fromkeys(names))
        for name in (*chosen, *reading.types):
            if name not in self.raw:
                raise unknown_column(name, self.raw)
        n_new = 0 if self.is_typed else len(chosen)
        spill.make_room(8 * self.n_rows * (2 * n_new + _VECTORS), f"A table of {self.n_rows:,} rows")

        def one(name: str) -> Raw:
            raw = self.raw[name]
            try:
                column = typed(raw, self._rules(name, reading, is_factor=name in factors, is_kept=is_kept))
            except TooManyTextsError as error:
                if is_kept:
                    return getattr(raw, "cells", raw)
                too_many = ", too many to use within the `memory_limit`." * (error.code == "too_large")
                raise RefusalError(error.code, f"{quote(name)} has {error.detail}{too_many}") from None
            column.extent  # noqa: B018 - found here, while other threads work on other columns
            return column

        columns, n_levels = {}, 0
        for name, column in zip(chosen, ordered_map(one, chosen, self.n_rows), strict=True):
            columns[name] = column
            if isinstance(column, Column) and column.levels:
                n_levels += len(column.levels)
                spill.limits().check("memory_limit", _BYTES_PER_LEVEL * n_levels, "The columns' texts need {} or more")
        return replace(self, raw=columns, is_typed=True)

    def _rules(self, name: str, reading: Reading, *, is_factor: bool = False, is_kept: bool = False) -> Rules:
        known, gaps = self.remembered.get(name), reading.missing_values
        wanted: ColumnType | None = reading.types.get(name)
        return Rules(
            name,
            wanted,
            reading.decimal,
            reading.date_order,
            reading.date_format or (known.date_format if known and not reading.date_order else None),
            reading.letter_case or (known or PLAIN).letter_case or ("keep" if self.remembered else None),
            (known or PLAIN).missing_values if gaps is None else tuple(gaps),
            self.clues,
            known,
            is_factor,
            is_kept,
        )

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
            if column.type == "text" and column.doubt is not None:  # the rows that raised the doubt may be gone
                frame.columns[name] = typed(column, self._rules(name, reading))
        return frame

    def data_frame(self, reading: Reading, limits: Limits) -> Frame:
        """The same without the empty rows, for learning from. Rows of subtotals must have been left out."""
        frame = self.frame(reading, limits)
        self.refuse_subtotals(frame, reading)
        if not len(self.empty_rows):
            return frame
        return frame.take(np.flatnonzero(~np.isin(frame.row_numbers(np.arange(frame.n_rows)), self.empty_rows)))

    def refuse_subtotals(self, frame: Frame, reading: Reading) -> None:
        if self.subtotals is None or reading.types.get(self.subtotals.column) == "text":
            return
        rows, name, labels = self.subtotals
        if len(left := rows if frame.origin is None else np.intersect1d(rows, frame.origin)):
            numbers = ", ".join(map(str, left[:20])) + (f" and {len(left) - 20:,} more" if len(left) > 20 else "")
            condition = f"!({as_name(name)} %in% c({', '.join(map(as_text, labels[:12]))}))"
            raise RefusalError(
                "invalid_data",
                f"Rows {numbers} are totals of other rows: {quote(name)} is {listing(labels, 3)}. "
                f"Remove them, or leave them out with `where`: {condition[:600]}. If they are data, declare "
                f"{quote(name)} as text in `types`.",
            )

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
