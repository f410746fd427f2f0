"""The one place where work is spread over threads.

Results come back in the order of their inputs, so the number of threads never changes an answer.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many rows a hand-over between threads costs more than it saves.
MIN_THREADED_ROWS = 20_000
_THREAD_NAME = "glmserve-rows"


class cached(Generic[Result]):  # noqa: N801
    """`functools.cached_property` without the lock by which, in Python 3.11, all instances wait for each other."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type) -> Result:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


@cache
def cpu_count() -> int:
    """The cores that this process may use, allowing for a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, -(-int(quota) // int(period))))
    except (OSError, ValueError):
        return cores


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cpu_count(), _THREAD_NAME)


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item], n_rows: int) -> Iterator[Result]:
    """Apply `function` to each item, on threads when the job's `n_rows` make that pay."""
    nested = threading.current_thread().name.startswith(_THREAD_NAME)
    if len(items) < 2 or n_rows < MIN_THREADED_ROWS or nested:
        return map(function, items)
    context = copy_context()  # it holds numpy's allocator and its way with overflow
    return _pool().map(lambda item: context.copy().run(function, item), items)
