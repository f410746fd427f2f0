"""How much of a request's work is done. Each stage divides the share that the stage around it was given."""

import math
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


class _Place(threading.local):
    listener: Callable[[float], None] | None = None
    span = (0.0, 1.0)


_here = _Place()


@contextmanager
def heard_by(listener: Callable[[float], None]) -> Iterator[None]:
    """The listener may raise, to stop the work. A stage that is run again starts over, so shares can fall."""
    _here.listener, _here.span = listener, (0.0, 1.0)
    try:
        yield
    finally:
        _here.listener = None


def reached(share: float) -> None:
    if _here.listener is not None:
        start, end = _here.span
        _here.listener(start + min(max(0.0, share), 1.0) * (end - start))


def converging(first: float, now: float, goal: float) -> None:
    """For an error that must fall from `first` to `goal`, and does so by a steady factor."""
    if 0 < goal < now < first < math.inf:
        reached(math.log(first / now) / math.log(first / goal))


@contextmanager
def stage(start: float, end: float) -> Iterator[None]:
    low, high = outer = _here.span
    _here.span = low + start * (high - low), low + end * (high - low)
    try:
        reached(0)
        yield
        reached(1)
    finally:
        _here.span = outer


def steps(items: Collection[Item]) -> Iterator[Item]:
    """Each item as a stage of equal size."""
    for index, item in enumerate(items):
        with stage(index / len(items), (index + 1) / len(items)):
            yield item
