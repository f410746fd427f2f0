"""An allocator for numpy (NEP 49) that places large arrays in a mapped file, which the system pages as it must.

numpy calls these functions with the GIL held, and may do so while an exception is pending. So they are compiled.
"""

import ctypes
import mmap
import tempfile
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types

_CHUNK, _N_CHUNKS = 2**21, 2**19
# The allocator's state: the mapping's address, the file, and then for each chunk the length of a run that starts there.
_BASE, _FILE, _RUNS = range(3)
_SET_HANDLER = 304  # its fixed place in numpy's C API

_word = types.intp
_malloc = types.ExternalFunction("malloc", _word(_word))
_calloc = types.ExternalFunction("calloc", _word(_word, _word))
_realloc = types.ExternalFunction("realloc", _word(_word, _word))
_free = types.ExternalFunction("free", types.void(_word))
_memset = types.ExternalFunction("memset", _word(_word, types.intc, _word))
_memcpy = types.ExternalFunction("memcpy", _word(_word, _word, _word))
_fallocate = types.ExternalFunction("posix_fallocate", types.intc(types.intc, _word, _word))


def _callback(result: Any, n_words: int) -> Any:
    return numba.cfunc(result(types.CPointer(_word), *[_word] * n_words), cache=True)


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _take(state: Any, size: int) -> Any:
    """The first gap that fits. Its disk space is claimed now, since a write to a full disk would kill the process."""
    wanted, start, end = -(-size // _CHUNK), 0, 0
    while end - start < wanted and end < _N_CHUNKS:
        if state[_RUNS + end]:
            start = end = end + state[_RUNS + end]
        else:
            end += 1
    if end - start < wanted or _fallocate(state[_FILE], start * _CHUNK, wanted * _CHUNK):
        return 0
    state[_RUNS + start] = wanted
    return state[_BASE] + start * _CHUNK


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _run_of(state: Any, address: int) -> Any:
    """Its place in the state, or 0 for memory that is not in the file."""
    chunk = (address - state[_BASE]) // _CHUNK
    return _RUNS + chunk if 0 <= chunk < _N_CHUNKS else 0


@_callback(_word, 1)  # type: ignore[untyped-decorator]
def _allocate(state: Any, size: int) -> Any:
    return _malloc(size) if size < _CHUNK else _take(state, size)


@_callback(_word, 2)  # type: ignore[untyped-decorator]
def _allocate_zeros(state: Any, count: int, size: int) -> Any:
    if count * size < _CHUNK:
        return _calloc(count, size)
    address = _take(state, count * size)
    return _memset(address, 0, count * size) if address else 0


@_callback(_word, 2)  # type: ignore[untyped-decorator]
def _resize(state: Any, address: int, size: int) -> Any:
    run = _run_of(state, address)
    if not run:
        return _realloc(address, size)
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
        _free(address)


class _Handler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("allocator", ctypes.c_void_p * 5))


def _c_function(address: Any, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)(address)


class Arena:
    """It must last as long as the process, since an array may. Its file has no name, so a crash leaves nothing."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._file.truncate(_CHUNK * _N_CHUNKS)
        self._mapping = mmap.mmap(self._file.fileno(), 0)
        self._mapping.madvise(mmap.MADV_HUGEPAGE)
        self._state = np.zeros(_RUNS + _N_CHUNKS, np.intp)
        self._state[:_RUNS] = np.frombuffer(self._mapping, np.uint8).ctypes.data, self._file.fileno()
        functions = (function.address for function in (_allocate, _allocate_zeros, _resize, _release))
        self._handler, self._name = _Handler(b"glmserve", 1, (self._state.ctypes.data, *functions)), b"mem_handler"
        python, thing, pointer = ctypes.pythonapi, ctypes.py_object, ctypes.c_void_p
        new_capsule = _c_function(("PyCapsule_New", python), thing, pointer, ctypes.c_char_p, pointer)
        self._capsule = new_capsule(ctypes.addressof(self._handler), self._name, None)
        opened = _c_function(("PyCapsule_GetPointer", python), ctypes.POINTER(pointer), thing, pointer)
        api = opened(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
        self._set_handler = _c_function(api[_SET_HANDLER], thing, thing)
        _c_function(("Py_IncRef", python), None, thing)(self)  # arrays are still being freed as Python shuts down

    def use(self) -> None:
        """For the rest of the current `contextvars` context."""
        self._set_handler(self._capsule)

    def trim(self) -> None:
        """Give the unused chunks back to the disk."""
        runs = self._state[_RUNS:]
        starts = np.flatnonzero(runs)
        for first, stop in zip([0, *(starts + runs[starts])], [*starts, _N_CHUNKS], strict=True):
            if stop > first:
                self._mapping.madvise(mmap.MADV_REMOVE, first * _CHUNK, (stop - first) * _CHUNK)
