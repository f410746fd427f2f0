"""How long a call waits for the database, and when it does not wait at all."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# After a failure no probe is sent for this long, so that a request that cleans up does not wait a second time.
_REST_SECONDS = 0.25
# A healthy database answers a probe in this time, so calls that arrive with the probe wait for its verdict.
_VERDICT_SECONDS = 0.25


class NoAnswerError(Exception):
    """The database did not answer in time."""


class LockedError(Exception):
    """Another writer holds the lock."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._start, self._seconds = time.monotonic(), seconds

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def remaining(self) -> float:
        return max(self._seconds - self.elapsed, 0.0)


def milliseconds(seconds: float) -> int:
    """Never zero, which PostgreSQL takes to mean no limit."""
    return max(round(1000 * seconds), 1)


@contextmanager
def holding(turns: threading.Semaphore, deadline: Deadline, failure: type[Exception]) -> Iterator[None]:
    if not turns.acquire(timeout=deadline.remaining):
        raise failure
    try:
        yield
    finally:
        turns.release()


class Breaker:
    """Once a wait has run out, only one call at a time waits again. The rest fail at once, and so hold no thread."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._rest: Deadline | None = None
        self._verdict: Deadline | None = None

    def trip(self) -> None:
        with self._changed:
            self._rest = Deadline(_REST_SECONDS)

    def reset(self) -> None:
        with self._changed:
            self._rest = None
            self._changed.notify_all()

    @contextmanager
    def admitting(self, refusal: Exception) -> Iterator[None]:
        """Raises `refusal` while the breaker is tripped, unless this call is the probe."""
        with self._changed:
            if self._verdict is not None:
                self._changed.wait_for(lambda: self._rest is None, self._verdict.remaining)
            if self._rest is not None and (self._rest.remaining or self._verdict is not None):
                raise refusal
            if is_probe := self._rest is not None:
                self._verdict = Deadline(_VERDICT_SECONDS)
        try:
            yield
        finally:
            if is_probe:
                with self._changed:
                    self._verdict = None
