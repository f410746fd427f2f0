"""Columns of labels made from other columns: R's factor, cut and interaction."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glmserve.core import spill
from glmserve.core.arrays import Floats, Ints
from glmserve.core.columns import Column, number_label
from glmserve.core.convention import Convention
from glmserve.core.levels import LevelIndex


class Relabelling(NamedTuple):
    """What `factor` does: a value among the `levels` gets the label in the same place, and any other is a gap."""

    levels: list[str]
    labels: list[str]
    levels_are_numbers: bool

    def positions(self, column: Column) -> Ints:
        return LevelIndex(self.levels).positions(column, are_numbers=self.levels_are_numbers)


class Bands(NamedTuple):
    """What `cut` does. `breaks` rise, and a value beyond the outer ones is a gap."""

    breaks: list[float]
    labels: list[str]
    closed_right: bool
    includes_lowest: bool

    @staticmethod
    def usual_labels(edges: Sequence[str], closed_right: bool, between: str = ",") -> list[str]:
        return [("({}]" if closed_right else "[{})").format(between.join(pair)) for pair in pairwise(edges)]

    def positions(self, x: Floats) -> Ints:
        n_bands = len(self.breaks) - 1
        band = np.searchsorted(self.breaks, x, side="left" if self.closed_right else "right") - 1
        if self.includes_lowest:
            band = np.where((x == self.breaks[0]) | (x == self.breaks[-1]), band.clip(0, n_bands - 1), band)
        return np.where(band < n_bands, band, -1)


def labelled(positions: Ints, labels: Sequence[str], *, is_ordered: bool, are_numbers: bool = False) -> Column:
    """Each row's label, by its position, where -1 is a gap. Equal labels merge, and their order is declared."""
    place = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    codes = np.array([*map(place.__getitem__, labels), -1], np.int32)[positions]
    convention = Convention(categories=tuple(place), is_ordered=is_ordered, labels_are_numbers=are_numbers)
    return Column("text", codes, list(place), convention=convention).take(slice(None))


def as_labels(column: Column, *, is_ordered: bool) -> Column:
    """Any column as a factor of its own values. Plain text that is ordered runs by code point."""
    own = column.convention
    are_numbers = column.type in ("number", "boolean") or own.labels_are_numbers
    convention = Convention(categories=own.categories, is_ordered=is_ordered, labels_are_numbers=are_numbers)
    return Column("text", *column.factor, convention=convention)


def as_text(column: Column) -> Column:
    """Any column's labels as plain text, which runs by code point."""
    codes, own = column.factor
    levels, places = np.unique(np.array(own, object), return_inverse=True)
    convention = Convention(labels_are_numbers=column.type in ("number", "boolean"))
    return Column("text", np.append(places, -1)[codes], levels.tolist(), convention=convention)


def cells(columns: Sequence[Column], separator: str) -> Column:
    """A level for each combination that occurs, with the first column varying fastest. Labels may coincide."""
    first, *rest = (np.broadcast_to(column.factor[0], max(map(len, columns))) for column in columns)
    codes, labels = first.astype(np.int64), columns[0].factor[1]
    for own, column in zip(rest, columns[1:], strict=True):
        keys = np.where((codes < 0) | (own < 0), -1, own.astype(np.int64) * len(labels) + codes)
        distinct, codes = np.unique(np.append(-1, keys), return_inverse=True)
        slow, fast = np.divmod(distinct[1:], max(len(labels), 1))
        longest = max(map(len, labels), default=0) + len(separator) + max(map(len, column.factor[1]), default=0)
        spill.limits().check("memory_limit", len(slow) * longest, "The labels of the cells need up to {}")
        labels = [f"{labels[a]}{separator}{column.factor[1][b]}" for a, b in zip(fast, slow, strict=True)]
        codes = codes[1:] - 1
    return Column("text", codes, labels)


def numbers_in(column: Column) -> Floats:
    """R's `as.numeric`: a declared category's place from 1, and else the number that the text spells, or NaN."""
    if (categories := column.convention.categories) is not None:
        places = LevelIndex(categories).positions(column)
        return np.where(places < 0, np.nan, places + 1.0)
    return np.asarray(np.array([*map(_spelled_number, column.levels), np.nan])[column.values])


def _spelled_number(label: str) -> float:
    try:
        return np.nan if "_" in label else float(label)
    except ValueError:
        return np.nan


def labels_of(values: Column) -> list[str]:
    """The items of a list as labels, without its gaps."""
    show = number_label if values.type == "number" else values.label
    return [show(value) for value in values.values[~values.missing].tolist()]
