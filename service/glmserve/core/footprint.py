"""The private memory that a worker really holds, as a check on the estimates that admit a request.

Some sizes cannot be known beforehand: a Parquet file, for one, does not state how long its texts are once decoded.
"""

import ctypes
import mmap
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from glmserve.core.errors import RefusalError
from glmserve.core.limits import Limits

# The looks come closer together once two thirds of what is allowed are in use.
_LOOK_SECONDS, _CLOSE_LOOK_SECONDS = 0.005, 0.001
# A request is stopped this far past the limit, which leaves room for what it takes between two looks.
_MOST_SHARE = 1.1
# The buffers of readers and of blocks do not shrink with the limit, so a very small limit is not enforced.
_LEAST_ENFORCED = 2**28
# Freed memory is quick to use again, so this share of the limit may be kept between requests.
_KEPT_SHARE = 1 / 8


def give_back() -> None:
    """Return freed memory to the system."""
    with suppress(AttributeError, OSError, TypeError):  # only glibc has this
        ctypes.CDLL(None).malloc_trim(0)


class Footprint:
    """It counts from the moment when it is made, at which the process should be warm and idle.

    `give_up` must end the process. Denying it memory instead would leave libraries to hang or to crash.
    """

    def __init__(self, limits: Limits, give_up: Callable[[RefusalError], None]) -> None:
        self._limits, self._give_up = limits, give_up
        self._pages = os.open("/proc/self/statm", os.O_RDONLY)
        give_back()
        self._idle = self._private()
        self._is_busy, self._turn = threading.Event(), threading.Lock()
        threading.Thread(target=self._watch, name="glmserve-footprint", daemon=True).start()

    def exceeds(self, size: float) -> bool:
        """Whether more than this many bytes are in use. Memory that has been freed does not count."""
        if self._private() - self._idle <= size:
            return False
        give_back()
        return self._private() - self._idle > size

    @contextmanager
    def bounded(self) -> Iterator[None]:
        """Work that passes the limit by too much is given up."""
        self._is_busy.set()
        try:
            yield
        finally:
            with self._turn:
                self._is_busy.clear()

    def shrink(self) -> None:
        """Between requests, so that what one worker has freed is there for the others."""
        self.exceeds(_KEPT_SHARE * self._limits.memory_limit)

    def _private(self) -> int:
        _, resident, shared, *_ = os.pread(self._pages, 256, 0).split()
        return (int(resident) - int(shared)) * mmap.PAGESIZE

    def _watch(self) -> None:
        ceiling = _MOST_SHARE * max(self._limits.memory_limit, _LEAST_ENFORCED)
        while self._is_busy.wait():
            time.sleep(_CLOSE_LOOK_SECONDS if self._private() - self._idle > 2 / 3 * ceiling else _LOOK_SECONDS)
            with self._turn:
                if self._is_busy.is_set() and self.exceeds(ceiling):
                    self._give_up(self._limits.refusal("memory_limit", ceiling, "The request came to hold {} or more"))
