"""Work on more rows than the memory limit allows. Whatever has a value for each row then lies in scratch files.

No statistic knows of this: numpy's large arrays are simply placed in a mapped file, and Arrow's are written to one.
"""

import gc
import mmap
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

from pydantic import ByteSize

from glmserve.core.container import allowance
from glmserve.core.errors import RefusalError
from glmserve.core.footprint import Footprint
from glmserve.core.limits import Limits

if TYPE_CHECKING:
    from glmserve.core.arena import Arena

Result = TypeVar("Result")

_SLICE_ROWS, SLICE_BYTES = 2**18, 2**23
# A smaller need is not worth a look at the memory in use.
_LEAST_MEASURED = 2**20


@dataclass
class _Room:
    folder: Path
    limits: Limits
    footprint: Footprint | None
    arena: "Arena | None" = None  # once rows are spilled


_room: ContextVar[_Room | None] = ContextVar("room", default=None)
_sound_folders: set[Path] = set()
_one_at_a_time = threading.Lock()


@cache
def _arena(folder: Path) -> "Arena":
    from glmserve.core.arena import Arena

    return Arena(folder)


def obstacle(folder: Path) -> str | None:
    """Why rows cannot be spilled into the folder, if they cannot. A failed trial is repeated, as its cause may pass."""
    if sys.platform != "linux":
        return "that needs Linux"
    if folder not in _sound_folders:
        try:
            from glmserve.core.arena import try_out

            try_out(folder)
        except Exception as error:
            return _failure(error)
        _sound_folders.add(folder)
    return None


def _failure(error: Exception) -> str:
    return f"the allocator of scratch files fails here ({getattr(error, 'strerror', None) or error})"


def within(folder: Path, limits: Limits, work: Callable[[], Result], footprint: Footprint | None = None) -> Result:
    """Do some work, which may spill into the folder. With a `footprint`, the memory that it really holds counts too."""
    room, context = _Room(folder, limits, footprint), copy_context()
    context.run(_room.set, room)
    try:
        with nullcontext() if footprint is None else footprint.bounded():
            return context.run(work)
    finally:
        if room.arena is not None:
            gc.collect()
            room.arena.trim()


def make_room(size: float, what: str) -> bool:
    """Starts to spill if this many bytes of rows would not fit in memory, and returns whether rows are spilled."""
    if (room := _room.get()) is None:
        return False
    limit = room.limits.memory_limit
    if size > limit:
        if reason := _begin(room, size):
            problem = f"{what} needs about {_shown(size)}, over the `memory_limit` of {_shown(limit)}"
            raise RefusalError("too_large", f"{problem}, and cannot be spilled to disk: {reason}. Ask for less.")
    elif room.arena is None and size > _LEAST_MEASURED and room.footprint and room.footprint.exceeds(limit - size):
        _begin(room, size)  # if that fails the work may fit all the same, since sizes are estimated generously
    if room.arena is not None:  # another thread may have begun it
        room.arena.use(limit // 4)
    return room.arena is not None


def _begin(room: _Room, size: float) -> str | None:
    """Starts to spill, or says why this many bytes cannot be."""
    if size > (free := shutil.disk_usage(room.folder).free):
        return f"the disk has only {_shown(free)} free"
    with _one_at_a_time:
        if reason := obstacle(room.folder):
            return reason
        try:
            arena = _arena(room.folder)
        except OSError as error:
            return _failure(error)
    if size > arena.size:
        return f"the system lets the server map only {_shown(arena.size)} of scratch file"
    room.arena = arena
    return None


def _shown(size: float) -> str:
    return ByteSize(min(size, 2**70)).human_readable()


def limits() -> Limits:
    """Those of the work in hand. Outside a request, as on a cluster's worker, the bound is the container's memory."""
    return _outside_a_request() if (room := _room.get()) is None else room.limits


@cache
def _outside_a_request() -> Limits:
    return Limits(memory_limit=ByteSize(min(allowance().memory, sys.maxsize)))


def memory() -> int | None:
    """The memory limit, while rows are spilled."""
    room = _room.get()
    return room.limits.memory_limit if room and room.arena else None


def slices(n_rows: int, n_bytes: int = 0) -> Iterator[slice]:
    """For work outside numpy: all rows at once, or while they are spilled a few at a time."""
    size = max(n_rows, 1) if memory() is None else min(_SLICE_ROWS, SLICE_BYTES * n_rows // (n_bytes + 1) + 1)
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
        if make_room(8 * len(kept), what):
            with scratch_file() as file:
                file.write(kept)
                kept.clear()
                file.writelines(rest)
                return mapped(file)
    return memoryview(kept)
