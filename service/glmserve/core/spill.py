"""Work on more rows than the memory limit allows. Whatever has a value for each row then lies in scratch files.

No statistic knows of this: numpy's large arrays are simply placed in a mapped file, and Arrow's are written to one.
"""

import gc
import mmap
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

from pydantic import ByteSize

from glmserve.core.errors import RefusalError
from glmserve.core.limits import Limits

if TYPE_CHECKING:
    from glmserve.core.arena import Arena

Result = TypeVar("Result")

_SLICE_ROWS, _SLICE_BYTES = 2**18, 2**23


@dataclass
class _Room:
    folder: Path
    limits: Limits
    is_spilling: bool = False


_room: ContextVar[_Room | None] = ContextVar("room", default=None)


@cache
def _arena(folder: Path) -> "Arena":
    from glmserve.core.arena import Arena

    return Arena(folder)


def within(folder: Path, limits: Limits, work: Callable[[], Result]) -> Result:
    """Do some work, which may spill into the folder."""
    room, context = _Room(folder, limits), copy_context()
    context.run(_room.set, room)
    try:
        return context.run(work)
    finally:
        if room.is_spilling:
            gc.collect()
            with suppress(OSError):  # not every file system can
                _arena(folder).trim()


def expect(size: float, what: str) -> bool:
    """Rows will take about this many bytes. Says whether they are spilled, as from here on they are if they must be."""
    if (room := _room.get()) is None:
        return False
    if size > room.limits.memory_limit:
        if sys.platform != "linux":
            room.limits.check("memory_limit", size, f"{what} needs about {{}} of memory")
        if size > (free := shutil.disk_usage(room.folder).free):
            sizes = [ByteSize(min(amount, 2**70)).human_readable() for amount in (size, free)]
            problem = (
                f"{what} needs about {sizes[0]}, over the `memory_limit` and the {sizes[1]} that the disk has free."
            )
            raise RefusalError("too_large", f"{problem} Ask for less.")
        room.is_spilling = True
    if room.is_spilling:  # another thread may have begun it
        _arena(room.folder).use()
    return room.is_spilling


def memory() -> int | None:
    """The memory limit, while rows are spilled."""
    room = _room.get()
    return room.limits.memory_limit if room and room.is_spilling else None


def slices(n_rows: int, n_bytes: int = 0) -> Iterator[slice]:
    """For work outside numpy: all rows at once, or while they are spilled a few at a time."""
    size = max(n_rows, 1) if memory() is None else min(_SLICE_ROWS, _SLICE_BYTES * n_rows // (n_bytes + 1) + 1)
    return (slice(first, min(first + size, n_rows)) for first in range(0, max(n_rows, 1), size))


def scratch_file() -> IO[bytes]:
    room = _room.get()
    return tempfile.TemporaryFile(dir=None if room is None else room.folder)


def mapped(file: IO[bytes]) -> memoryview:
    file.flush()
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b"")


def joined(pieces: Iterable[bytes], what: str) -> memoryview:
    """In memory while they are few."""
    kept, rest = bytearray(), iter(pieces)
    for piece in rest:
        kept += piece
        if expect(8 * len(kept), what):
            with scratch_file() as file:
                file.write(kept)
                kept.clear()
                file.writelines(rest)
                return mapped(file)
    return memoryview(kept)
