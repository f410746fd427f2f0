"""The one place where work is spread over threads.

Results come back in the order of their inputs, so the number of threads never changes an answer.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, Generic, TypeVar

from glmserve.core.container import allowance

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many rows a hand-over between threads costs more than it saves.
MIN_THREADED_ROWS = 20_000
_is_nested = ContextVar("is_nested", default=False)


class cached(Generic[Result]):  # noqa: N801
    """`functools.cached_property` without the lock by which, in Python 3.11, all instances wait for each other."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type) -> Result:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(allowance().threads - 1, "glmserve-rows")


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item], n_rows: int) -> Iterator[Result]:
    """Apply `function` to each item, on threads when the job's `n_rows` make that pay."""
    if len(items) < 2 or n_rows < MIN_THREADED_ROWS or allowance().threads < 2 or _is_nested.get():
        return map(function, items)
    return _shared_out(function, items)


def _shared_out(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """The caller works too. Were it only to wait, it would take the GIL from the others for each result."""
    unclaimed, outcomes = iter(range(len(items))), [Future[Result]() for _ in items]

    def work_on(index: int) -> None:
        _is_nested.set(True)
        try:
            outcomes[index].set_result(function(items[index]))
        except BaseException as error:
            outcomes[index].set_exception(error)

    def help_out() -> None:
        for index in unclaimed:
            work_on(index)

    # A context holds numpy's allocator, and its way with overflow.
    own, spent = copy_context(), Future[Result]()
    for _ in range(min(allowance().threads, len(items)) - 1):
        _helpers().submit(copy_context().run, help_out)
    try:
        for position, outcome in enumerate(outcomes):
            while not outcome.done() and (index := next(unclaimed, None)) is not None:
                own.run(work_on, index)
            result, outcomes[position] = outcome.result(), spent
            yield result
    finally:
        deque(unclaimed, 0)
