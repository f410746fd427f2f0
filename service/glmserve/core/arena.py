"""An allocator for numpy (NEP 49) that places large arrays in a mapped file, which the system pages as it must.

numpy calls these functions with the GIL held, and may do so while an exception is pending. So they are compiled.
"""

import ctypes
import errno
import mmap
import os
import shutil
import tempfile
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import IO, Any

import numba
import numpy as np
from numba import types

_CHUNK = 2**15
# An array of this size always lies in the file. One of a chunk or more does so once such arrays have had their share.
_LARGE = 2**21
_MOST_BYTES = 2**40
# The allocator's state: the mapping's address, the file, its number of chunks, the end of those that have been used,
# the bytes that middling arrays hold in memory and may hold, and for each chunk the length of a run that starts there.
_BASE, _FILE, _N_CHUNKS, _REACH, _HELD, _MOST_HELD, _RUNS = range(7)
# Python has no call for these two. Their places in the table of numpy's C API are fixed within a version of its ABI.
_ABI_VERSION, _SET_HANDLER, _KNOWN_ABI = 0, 304, 0x02000000

_word = types.intp
_malloc = types.ExternalFunction("malloc", _word(_word))
_calloc = types.ExternalFunction("calloc", _word(_word, _word))
_realloc = types.ExternalFunction("realloc", _word(_word, _word))
_free = types.ExternalFunction("free", types.void(_word))
_size_of = types.ExternalFunction("malloc_usable_size", _word(_word))
_memset = types.ExternalFunction("memset", _word(_word, types.intc, _word))
_memcpy = types.ExternalFunction("memcpy", _word(_word, _word, _word))
_fallocate = types.ExternalFunction("posix_fallocate", types.intc(types.intc, _word, _word))


def _callback(result: Any, n_words: int) -> Any:
    return numba.cfunc(result(types.CPointer(_word), *[_word] * n_words), cache=True)


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _take(state: Any, size: int) -> Any:
    """The first gap that fits. Its disk space is claimed now, since a write to a full disk would kill the process."""
    wanted, start, end = -(-size // _CHUNK), 0, 0
    while end - start < wanted and end < state[_N_CHUNKS]:
        if state[_RUNS + end]:
            start = end = end + state[_RUNS + end]
        else:
            end += 1
    if end - start < wanted or _fallocate(state[_FILE], start * _CHUNK, wanted * _CHUNK):
        return 0
    state[_RUNS + start], state[_REACH] = wanted, max(state[_REACH], end)
    return state[_BASE] + start * _CHUNK


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _run_of(state: Any, address: int) -> Any:
    """Its place in the state, or 0 for memory that is not in the file."""
    chunk = (address - state[_BASE]) // _CHUNK
    return _RUNS + chunk if 0 <= chunk < state[_N_CHUNKS] else 0


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _stays_in_memory(state: Any, size: int) -> Any:
    return size < _CHUNK or (size < _LARGE and state[_HELD] + size <= state[_MOST_HELD])


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _counted(state: Any, address: int, sign: int) -> Any:
    """Adds a block of memory to what is held, or takes it off."""
    size = _size_of(address)
    if size >= _CHUNK:
        state[_HELD] += sign * size
    return address


@_callback(_word, 1)  # type: ignore[untyped-decorator]
def _allocate(state: Any, size: int) -> Any:
    return _counted(state, _malloc(size), 1) if _stays_in_memory(state, size) else _take(state, size)


@_callback(_word, 2)  # type: ignore[untyped-decorator]
def _allocate_zeros(state: Any, count: int, size: int) -> Any:
    if _stays_in_memory(state, count * size):
        return _counted(state, _calloc(count, size), 1)
    address = _take(state, count * size)
    return _memset(address, 0, count * size) if address else 0


@_callback(_word, 2)  # type: ignore[untyped-decorator]
def _resize(state: Any, address: int, size: int) -> Any:
    run = _run_of(state, address)
    if not run:
        resized = _realloc(_counted(state, address, -1), size)
        _counted(state, resized or address, 1)
        return resized
    moved = _take(state, max(size, 1))
    if moved:
        _memcpy(moved, address, min(size, state[run] * _CHUNK))
        state[run] = 0
    return moved


@_callback(types.void, 2)  # type: ignore[untyped-decorator]
def _release(state: Any, address: int, size: int) -> None:
    run = _run_of(state, address)
    if run:
        state[run] = 0
    else:
        _free(_counted(state, address, -1))


class _Handler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("allocator", ctypes.c_void_p * 5))


def _c_function(address: Any, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)(address)


def _numpy_setter() -> Any:
    """numpy's `PyDataMem_SetHandler`, found as a compiled extension finds it."""
    thing, pointer = ctypes.py_object, ctypes.c_void_p
    opened = _c_function(("PyCapsule_GetPointer", ctypes.pythonapi), ctypes.POINTER(pointer), thing, pointer)
    api = opened(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    if _c_function(api[_ABI_VERSION], ctypes.c_uint)() != _KNOWN_ABI:
        raise NotImplementedError(f"numpy {np.__version__} has an unknown C interface")
    return _c_function(api[_SET_HANDLER], thing, thing)


def _mapped(file: IO[bytes], size: int) -> mmap.mmap:
    """As much of the size as the limits on files and on addresses allow, with as many addresses left for other work."""
    while True:
        try:
            file.truncate(size := size // _LARGE * _LARGE)
            with mmap.mmap(file.fileno(), size):  # this one holds the addresses that are to be left
                return mmap.mmap(file.fileno(), size)
        except OSError as error:
            if error.errno not in (errno.ENOMEM, errno.EFBIG) or size < 2 * _LARGE:
                raise
            size = size * 3 // 4


class Arena:
    """It must last as long as the process, since an array may. Its file has no name, so a crash leaves nothing."""

    def __init__(self, folder: Path, size: int | None = None) -> None:
        """By default it is as large as the disk. The file is sparse, so only the arrays in it take up room."""
        self._set_handler = _numpy_setter()
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._mapping = _mapped(self._file, size or min(max(shutil.disk_usage(folder).total, _LARGE), _MOST_BYTES))
        with suppress(OSError, AttributeError):  # huge pages only make it faster, and not every kernel has them
            self._mapping.madvise(mmap.MADV_HUGEPAGE)
        self.size = len(self._mapping)
        self._state = np.zeros(_RUNS + self.size // _CHUNK, np.intp)
        base = np.frombuffer(self._mapping, np.uint8).ctypes.data
        self._state[:_REACH] = base, self._file.fileno(), self.size // _CHUNK
        functions = (function.address for function in (_allocate, _allocate_zeros, _resize, _release))
        self._handler, self._name = _Handler(b"glmserve", 1, (self._state.ctypes.data, *functions)), b"mem_handler"
        python, thing, pointer = ctypes.pythonapi, ctypes.py_object, ctypes.c_void_p
        new_capsule = _c_function(("PyCapsule_New", python), thing, pointer, ctypes.c_char_p, pointer)
        self._capsule = new_capsule(ctypes.addressof(self._handler), self._name, None)
        _c_function(("Py_IncRef", python), None, thing)(self)  # arrays are still being freed as Python shuts down

    def use(self, most_in_memory: int) -> None:
        """For the rest of the current `contextvars` context. Middling arrays may take this many bytes of memory."""
        self._state[_MOST_HELD] = most_in_memory
        self._set_handler(self._capsule)

    def trim(self) -> None:
        """Give the unused chunks back to the disk."""
        runs = self._state[_RUNS : _RUNS + self._state[_REACH]]
        starts = np.flatnonzero(runs)
        for first, stop in zip([0, *(starts + runs[starts])], [*starts, len(runs)], strict=True):
            # A page may be larger than a chunk, and only whole pages can go.
            start, end = first * _CHUNK + -first * _CHUNK % mmap.PAGESIZE, stop * _CHUNK - stop * _CHUNK % mmap.PAGESIZE
            if end > start:
                with suppress(OSError):  # not every file system can
                    self._mapping.madvise(mmap.MADV_REMOVE, start, end - start)


def try_out(folder: Path) -> None:
    """Raises unless an array of numpy's comes to lie in a small arena's file."""
    arena = Arena(folder, _LARGE)

    def is_placed() -> bool:
        arena.use(0)
        array = np.full(_CHUNK, 7, np.uint8)
        return os.pread(arena._file.fileno(), _CHUNK, 0) == array.tobytes()

    if not copy_context().run(is_placed):
        raise OSError("an array did not reach the scratch file")
    arena.trim()
