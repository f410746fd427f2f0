"""The record of how a column was read. A model keeps it, so that new rows are read alike whatever comes with them."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

Mark = Literal[".", ","]
DateOrder = Literal["day_first", "month_first", "year_first"]

EPOCH = datetime(1970, 1, 1)
# The `zone` of a column in which each time states its own offset from UTC.
OWN_OFFSETS = "own"


@dataclass(frozen=True)
class Convention:
    # Numbers. "unseen" says that the column showed no decimal mark, and None that nothing is known.
    decimal: Mark | Literal["unseen"] | None = None
    mark_was_assumed: bool = False  # no number showed it, so 1.500 might have been 1500
    spellings: tuple[str, ...] | None = None  # in a dataset, how a few fractions were written, for their use as labels
    had_semicolons: bool = False
    unit: str | None = None
    currency: str | None = None
    is_single: bool = False

    # Dates.
    date_order: DateOrder | None = None
    date_format: str | None = None
    zone: str | None = None

    # Labels. `categories` is the order that the file or a formula declared, with any that no row holds.
    categories: tuple[str, ...] | None = None
    is_ordered: bool = False
    labels_are_numbers: bool = False
    na_is_level: bool = False
    letter_case: Literal["lower", "keep"] | None = None

    missing_values: tuple[str, ...] | None = None
    # Models of format 1 were fitted to times in UTC, to float32 digits as they are, and with a bare NA as a level.
    is_from_format_1: bool = False

    @property
    def has_local_times(self) -> bool:
        return self.zone not in (None, "UTC")

    def gap_values(self, kind: str) -> list[float]:
        """Those of the `missing_values` that are numbers, or dates, for a column of that type."""
        values = []
        for text in self.missing_values or ():
            with suppress(ValueError):
                if kind == "number":
                    values.append(float(text.replace(",", ".") if self.decimal == "," else text))
                elif kind == "datetime" and "-" in text[1:]:
                    values.append((datetime.fromisoformat(text).replace(tzinfo=None) - EPOCH) / timedelta(days=1))
        return [value for value in values if value == value]


PLAIN = Convention()
