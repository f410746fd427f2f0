"""Labels, and when two of them name the same level."""

import unicodedata
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import numpy as np
from pydantic import FiniteFloat, StrictBool, StrictInt

from glmserve.core.arrays import Ints
from glmserve.core.columns import Column, number_label
from glmserve.core.errors import RefusalError, quote, suggestion

Level = StrictBool | StrictInt | FiniteFloat | str

UNSEEN = -1


def level_label(level: Level) -> str:
    if isinstance(level, str):
        return unicodedata.normalize("NFC", level.strip())
    return str(level).lower() if isinstance(level, bool) else number_label(level)


def _value_in(label: str) -> Decimal | str | None:
    """The number or truth value that a label spells. A code such as 007 is not a number."""
    if label.lower() in ("true", "false"):
        return label.lower()
    if label[-1:].isdigit() and not (label[0] == "0" and label[1:2].isdigit()) and "_" not in label:
        try:
            number = Decimal(label)
        except InvalidOperation:
            return None
        return number if number.is_finite() else None
    return None


class LevelIndex:
    """Finds labels among some levels. 2.0 is the level 2, but the text 3.10 is not the level 3.1."""

    def __init__(self, levels: Sequence[str]) -> None:
        self._by_label = {label: index for index, label in enumerate(levels)}
        self._by_number: dict[Decimal | str | None, int] | None = None

    def position(self, label: str, *, is_number: bool) -> int:
        """`is_number` says that the label or the levels were numbers or truth values, which have no spelling."""
        if (exact := self._by_label.get(label)) is not None:
            return exact
        number = _value_in(label)
        if number is None or not (is_number or (isinstance(number, Decimal) and number == number.to_integral_value())):
            return UNSEEN
        if self._by_number is None:
            self._by_number = {_value_in(level): index for level, index in self._by_label.items()}
        return self._by_number.get(number, UNSEEN)

    def positions(self, column: Column, *, are_numbers: bool = False) -> Ints:
        """Each row's level, or UNSEEN, as for a gap. `are_numbers` says so of the levels."""
        codes, labels = column.factor
        is_number = are_numbers or column.type != "text" or column.convention.labels_are_numbers
        found = [self.position(label, is_number=is_number) for label in labels]
        return np.array([*found, UNSEEN], np.int32).take(codes)


def find_level(level: Level, labels: Sequence[str], field: str, variable: str) -> int:
    """The position of a level that a request names. A form sends numbers and truth values as text."""
    if (found := LevelIndex(labels).position(label := level_label(level), is_number=True)) != UNSEEN:
        return found
    raise RefusalError(
        "invalid_request",
        f"`{field}` is {quote(label)}, which {quote(variable)} never takes in the rows used. "
        f"{suggestion(label, labels)}",
    )
