"""What the store said lately. It is asked again in the background, and its last answer serves through an outage."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache

from glmserve.core.errors import RefusalError

Value = TypeVar("Value")

# How long a change on another server may go unseen. An answer half as old is renewed ahead of time.
TRUSTED_SECONDS = 0.8
# After this long without an answer the store is taken to be away.
_PATIENCE_SECONDS = 0.5
_MOST_NAMES = 10_000


class _Answer(NamedTuple, Generic[Value]):
    value: Value
    asked_at: float


class Recent(Generic[Value]):
    """Only the event loop calls it. `ask` runs on the `threads`, once at a time for each name."""

    def __init__(self, ask: Callable[[str], Value], threads: Executor, outage_seconds: float) -> None:
        self._ask, self._threads, self._outage_seconds = ask, threads, outage_seconds
        self._answers: LRUCache[str, _Answer[Value]] = LRUCache(_MOST_NAMES)
        self._questions: dict[str, _Answer[asyncio.Future[Value]]] = {}
        self._failed_at = -math.inf

    async def get(self, name: str, trusted_seconds: float = TRUSTED_SECONDS) -> Value:
        answer, now = self._answers.get(name), time.monotonic()
        age = math.inf if answer is None else now - answer.asked_at
        if answer is not None and age < trusted_seconds / 2:
            return answer.value
        question, asked_at = self._questions.get(name) or self._begin(name, now)
        if answer is None or age > max(self._outage_seconds, TRUSTED_SECONDS):
            return await asyncio.shield(question)
        is_away = asked_at - self._failed_at < _PATIENCE_SECONDS  # the question before this one has just failed
        if age >= trusted_seconds and not is_away and (wait := asked_at + _PATIENCE_SECONDS - now) > 0:
            await asyncio.wait([question], timeout=wait)
        return answer.value if not question.done() or _is_outage(question) else question.result()

    async def renew(self, name: str) -> None:
        """As `forget`, but the answer is there again before an outage can begin."""
        self.forget(name)
        with suppress(RefusalError):
            await self.get(name)

    def forget(self, name: str) -> None:
        """For a change that this server made. A question that is under way may have missed it."""
        self._answers.pop(name, None)
        self._questions.pop(name, None)

    def _begin(self, name: str, now: float) -> "_Answer[asyncio.Future[Value]]":
        def note(question: asyncio.Future[Value]) -> None:
            is_outage = _is_outage(question)
            self._failed_at = time.monotonic() if is_outage else -math.inf
            if self._questions.get(name) is not own:
                return
            del self._questions[name]
            if question.exception() is None:
                self._answers[name] = _Answer(question.result(), now)
            elif not is_outage:
                self._answers.pop(name, None)

        own = self._questions[name] = _Answer(asyncio.wrap_future(self._threads.submit(self._ask, name)), now)
        own.value.add_done_callback(note)
        return own


def _is_outage(question: asyncio.Future[Value]) -> bool:
    error = question.exception()
    return isinstance(error, RefusalError) and error.code == "store_unavailable"
