"""Labels in a graph. Engines make no new text alike, so a computed label is only ever asked for its position."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from glmserve.core import graph
from glmserve.core.columns import SECONDS_PER_DAY, ColumnType
from glmserve.core.errors import RefusalError, quote
from glmserve.core.expressions.labels import Bands
from glmserve.core.graph import Node, Value, where

_MOST_SPLITS = 100


def position_among(value: Value, labels: Sequence[str]) -> Node:
    """The place of a value's label among some, or their number if it is none of them."""
    if value.find is not None:
        return value.find(labels)
    keys = {key: place for place, label in enumerate(labels) if (key := _key(label, value.type)) is not None}
    # Times are told apart to the millisecond, as their labels are.
    x = graph.rint(value.node * (1000 * SECONDS_PER_DAY)) if value.type == "datetime" else value.node
    return _by_key(x, keys, len(labels))


def _key(label: str, kind: ColumnType) -> str | float | None:
    """The value that has this label, if a value of this type can."""
    if kind == "text":
        return label
    if kind == "boolean":
        return {"true": 1.0, "false": 0.0}.get(label.lower())
    try:
        key = float(np.datetime64(label, "ms").astype(np.float64) if kind == "datetime" else label)
    except ValueError:
        return None
    if not abs(key) < 2**53:
        problem = f"The level {quote(label)} cannot be written exactly as a number."
        raise RefusalError("invalid_request", f"{problem} Declare its column as text in `types`, and fit again.")
    return key


def _by_key(x: Node, places: dict[str | float, int], n_places: int) -> Node:
    if not places:
        return graph.number(n_places)
    found = graph.position(x, list(places))  # type: ignore[arg-type]
    table = [*places.values(), n_places]
    return found if table == [*range(n_places + 1)] else graph.lookup(found, np.array(table, float))


def as_labels(value: Value) -> Value:
    """A factor of a value's own labels."""
    if value.type == "text":
        return value
    return Value(where(value.is_known, 1), "text", lambda labels: position_among(value, labels))


def enumerated(position: Node, own: Sequence[str]) -> Value:
    """The label at a position. One past the last is a gap."""

    def find(labels: Sequence[str]) -> Node:
        places = {label: place for place, label in enumerate(labels)}
        return graph.lookup(
            position, np.array([*(places.get(label, len(labels)) for label in own), len(labels)], float)
        )

    return Value(where(position < len(own), 1), "text", find, tuple(dict.fromkeys(own)))


def band_of(x: Node, bands: Bands) -> Node:
    """As `Bands.positions`, but a gap is one past the last band."""
    low, *inner, high = bands.breaks
    above = x > low if bands.closed_right and not bands.includes_lowest else x >= low
    below = x < high if not bands.closed_right and not bands.includes_lowest else x <= high
    return where(above & below, graph.n_below(x, inner, or_equal=not bands.closed_right), len(inner) + 1)


def cells(parts: Sequence[Value], separator: str) -> Value:
    """A cell's label is cut at its separators in every way that gives a piece for each part."""

    def find(labels: Sequence[str]) -> Node:
        splits = {split: place for place, label in enumerate(labels) for split in _all_splits(label)}
        code, codes = graph.number(0), np.zeros(len(splits))
        for index, part in enumerate(parts):
            own = {piece: place for place, piece in enumerate(dict.fromkeys(split[index] for split in splits))}
            code = code * (len(own) + 1) + position_among(part, list(own))
            codes = codes * (len(own) + 1) + [own[split[index]] for split in splits]
        if codes.max(initial=0) >= 2**53:
            raise RefusalError("too_large", "These cells have too many combinations to export. Export as `json`.")
        return _by_key(code, dict(zip(codes.tolist(), splits.values(), strict=True)), len(labels))

    def _all_splits(label: str) -> list[tuple[str, ...]]:
        if len(found := list(islice(_splits(label, len(parts), separator), _MOST_SPLITS + 1))) > _MOST_SPLITS:
            raise RefusalError("invalid_request", f"The cell {quote(label)} has no export. Give it another `sep`.")
        return found

    return Value(graph.provided((part.is_known for part in parts), graph.ONE), "text", find)


def _splits(label: str, n_pieces: int, separator: str) -> Iterator[tuple[str, ...]]:
    if n_pieces == 1:
        yield (label,)
        return
    for cut in range(1, len(label)):
        if label.startswith(separator, cut) and label.count(separator, cut) >= n_pieces - 1:
            yield from (
                (label[:cut], *rest) for rest in _splits(label[cut + len(separator) :], n_pieces - 1, separator)
            )
