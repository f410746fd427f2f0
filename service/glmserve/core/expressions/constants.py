"""Arguments that must not depend on the rows: single values, and lists such as c(1, 2), 1:5 and seq(0, 1, 0.25)."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.columns import SECONDS_PER_DAY, Column
from glmserve.core.errors import counted, quote
from glmserve.core.expressions.labels import Bands, Relabelling, labels_of
from glmserve.core.expressions.signatures import bound
from glmserve.core.expressions.syntax import Call, Tree

LONGEST_LIST = 100_000


def moment(text: str, place: Tree) -> tuple[float, bool]:
    """A date in an expression as days since 1970, and whether it names its offset from UTC."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise place.mistake("write a date as '2024-12-31' or '2024-12-31T23:59'.") from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() / SECONDS_PER_DAY, parsed.tzinfo is not None


def joined(parts: Iterable[Column], place: Tree) -> Column:
    """As in R, one text among the items makes all of them text."""
    items, length = [], 0
    for item in parts:  # each may be a long list itself, so none is made once they are too many
        _admit(length := length + len(item), place)
        items.append(item)
    kinds = {item.type for item in items if not item.missing.all()}
    if "text" not in kinds:
        values = np.concatenate([np.empty(0), *(item.numbers for item in items)])
        return Column(kinds.pop() if len(kinds) == 1 else "number", values)
    texts = [text for item in items for text in items_of(item, as_labels=True)]
    place_of = {text: index for index, text in enumerate(sorted({text for text in texts if text is not None}))}
    return Column("text", np.array([place_of.get(text, -1) for text in texts], np.int32), list(place_of))


def items_of(values: Column, *, as_labels: bool = False) -> list[Any]:
    """A list's items as Python's values, with None for a gap."""
    plain: Callable[[Any], Any] = bool if values.type == "boolean" else float
    show = values.label if as_labels or values.type == "text" else plain
    return [None if gap else show(value) for value, gap in zip(values.values.tolist(), values.missing, strict=True)]


def sequence(start: float, end: float, step: float | None, length: float | None, place: Tree) -> Floats:
    if length is not None and (step is not None or not length >= 1):
        raise place.mistake("seq() takes `by`, or a `length.out` of 1 or more.")
    if length is not None:
        _admit(length, place)
        return np.linspace(start, end, int(np.ceil(length)))
    step = (1.0 if end >= start else -1.0) if step is None else step
    # As in R, the last item is kept although rounding has taken it a little past the end.
    n_steps = np.floor(np.divide(end - start, step) + 1e-10)
    if not n_steps >= 0:
        raise place.mistake("these steps never lead from the first number to the last.")
    _admit(n_steps + 1, place)
    items = start + np.arange(int(n_steps) + 1) * step
    return np.minimum(items, end) if step > 0 else np.maximum(items, end)


def _admit(length: float, place: Tree) -> None:
    if length > LONGEST_LIST:
        raise place.mistake(f"a list may have at most {LONGEST_LIST:,} items.")


class Options:
    """The constant arguments of one call."""

    def __init__(self, call: Call, constant: Callable[[Tree], Column]) -> None:
        self.call, self._constant = call, constant
        self.given: Mapping[str, Tree] = bound(call)

    def single(self, name: str, kind: type, default: Any = None) -> Any:
        if name not in self.given:
            return default
        items = items_of(self._constant(self.given[name]))
        if len(items) != 1 or not isinstance(items[0], kind):
            noun = {bool: "TRUE or FALSE", float: "one number", str: "one text"}[kind]
            raise self.given[name].mistake(f"`{name}` is {noun}.")
        return items[0]

    def relabelling(self) -> Relabelling:
        listed = self._constant(self.given["levels"])
        levels = labels_of(listed)
        if not levels or len({*levels}) < len(levels):
            raise self.given["levels"].mistake("`levels` lists each level once.")
        return Relabelling(levels, self._labels(len(levels), "level") or levels, listed.type == "number")

    def bands(self, of_dates: bool) -> Bands:
        place = self.given["breaks"]
        listed, is_right = self._constant(place), self.single("right", bool, not of_dates)
        if of_dates and listed.type == "text":
            listed = Column("datetime", np.array([moment(text, place)[0] for text in labels_of(listed)]))
        if listed.type != ("datetime" if of_dates else "number") or listed.missing.any():
            raise place.mistake(
                f"the breaks of {quote(self.given['x'].text)} are {'dates' if of_dates else 'numbers'}."
            )
        breaks = np.unique(listed.values).tolist()
        if len(breaks) < max(len(listed), 2):
            raise place.mistake("cut() needs breaks that differ from each other.")
        edges = [listed.label(point).replace("inf", "Inf") for point in breaks]
        labels = [] if self.numbers_bands else self._labels(len(breaks) - 1, "band")
        lowest = self.single("include.lowest", bool, False)
        return Bands(breaks, labels or Bands.usual_labels(edges, is_right), is_right, lowest)

    @property
    def numbers_bands(self) -> bool:
        """`labels = FALSE` asks `cut` for each band's number."""
        return (
            "labels" in self.given
            and items_of(listed := self._constant(self.given["labels"])) == [False]
            and (listed.type == "boolean")
        )

    def _labels(self, count: int, noun: str) -> list[str]:
        if "labels" not in self.given:
            return []
        labels = labels_of(self._constant(self.given["labels"]))
        if len(labels) != count or "" in labels:
            raise self.given["labels"].mistake(f"there must be a label for each of {counted(count, noun)}.")
        return labels
