"""Wall-clock timing, the same for the service and its peers."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

REPEATS = 3
REPEAT_BUDGET_SECONDS = 5.0


@dataclass(frozen=True)
class Timed(Generic[T]):
    seconds: float
    value: T


def once(call: Callable[[], T]) -> Timed[T]:
    start = time.perf_counter()
    value = call()
    return Timed(time.perf_counter() - start, value)


def best(call: Callable[[], T], warm_up: Timed[T] | None = None) -> Timed[T]:
    """The best of a warm-up and a few repeats. A slow call is repeated less, or not at all."""
    warm_up = warm_up or once(call)
    seconds = [warm_up.seconds]
    while len(seconds) <= REPEATS and sum(seconds) < REPEAT_BUDGET_SECONDS:
        seconds.append(once(call).seconds)
    return Timed(min(seconds), warm_up.value)


def median(call: Callable[[], T], repeats: int) -> Timed[T]:
    value = call()
    return Timed(statistics.median(once(call).seconds for _ in range(repeats)), value)
