"""A pass over the rows as a small message. Long arrays travel as places in files, of which a worker maps its part."""

import io
import mmap
import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np
import xxhash
from cachetools import LRUCache, cached

from glmserve.core.arrays import Array
from glmserve.core.design.design import Design
from glmserve.core.families.response import Response

_LONG_BYTES, _PASSES_KEPT = 2**17, 4
# What a Dask worker keeps between passes, by the names of requests' files and designs.
_files: LRUCache[str, mmap.mmap] = LRUCache(64)
_designs: LRUCache[str, Design] = LRUCache(4)
_lock = threading.RLock()


class Shipper:
    """For one request. `new_file` gives a path in the shared folder."""

    def __init__(self, new_file: Callable[[], Path]) -> None:
        self._new_file, self._n_passes = new_file, 0
        self._mapped: list[tuple[Path, Any]] = []
        self._published: dict[str, tuple[Path, int]] = {}
        self._names: WeakKeyDictionary[Design, str] = WeakKeyDictionary()
        self.sent: set[str] = set()

    def knows(self, path: Path, buffer: Any) -> None:
        """A file that is mapped here, and so need not be written again."""
        self._mapped.append((path, buffer))

    def packed(self, *things: object) -> bytes:
        message, self._n_passes = io.BytesIO(), self._n_passes + 1
        _Pickler(message, self).dump(things)
        self.discard(before=self._n_passes - _PASSES_KEPT)
        return message.getvalue()

    def discard(self, before: float = np.inf) -> None:
        for digest, (path, last_used) in list(self._published.items()):
            if last_used < before:
                path.unlink(missing_ok=True)
                del self._published[digest]

    def reduced(self, thing: object) -> Any:
        if isinstance(thing, Design):
            self.sent.add(name := self._names.setdefault(thing, secrets.token_hex(8)))
            return _design, (name, thing.layout, thing.inputs, thing.n_rows, thing.raw)
        if isinstance(thing, Response):  # found here once, rather than over all rows by each task
            _ = thing.weight, thing.present, thing.total_weight, thing.mean
        if isinstance(thing, np.ndarray) and thing.nbytes >= _LONG_BYTES and not thing.dtype.hasobject:
            path, offset = self._place(np.ascontiguousarray(thing))
            self.sent.add(str(path))
            return _array, (str(path), offset, thing.dtype.str, thing.shape)
        return NotImplemented

    def _place(self, array: Array) -> tuple[Path, int]:
        for path, buffer in self._mapped:
            if 0 <= (offset := array.ctypes.data - buffer.address) < buffer.size:
                return path, offset
        digest = xxhash.xxh3_128_hexdigest(array.data.cast("B"))  # by content, since an array can change in place
        path, _ = self._published.get(digest) or (self._new_file(), 0)
        is_new, self._published[digest] = digest not in self._published, (path, self._n_passes)
        if is_new:
            path.write_bytes(array.data)
        return path, 0


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, shipper: Shipper) -> None:
        super().__init__(file)
        self._shipper = shipper

    def reducer_override(self, thing: object) -> Any:
        reduced = self._shipper.reduced(thing)
        return super().reducer_override(thing) if reduced is NotImplemented else reduced


@cached(_files, key=lambda path: path, lock=_lock)
def _mapping(path: str) -> mmap.mmap:
    with Path(path).open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _array(path: str, offset: int, kind: str, shape: tuple[int, ...]) -> Array:
    return np.ndarray(shape, kind, _mapping(path), offset)


@cached(_designs, key=lambda name, *_: name, lock=_lock)
def _design(name: str, layout: Any, inputs: Any, n_rows: int, raw: bool) -> Design:
    return Design(layout, inputs, n_rows, raw=raw)


def forget(names: set[str]) -> None:
    with _lock:
        for name in names:
            _files.pop(name, None)
            _designs.pop(name, None)
