"""The data folder, which several servers may share: large datasets, jobs' results, and each server's scratch files."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from glmserve.store.privacy import make_private

KEY_FILE = "api-key"
# Held back so that a full disk still has room for the records of a delete.
_RESERVE_BYTES = 2**22
_PENDING = ".pending"


class Folder:
    """A server holds a lock for as long as it lives, so the others can tell exactly what a crash left behind."""

    def __init__(self, path: Path | None) -> None:
        """With no `path` it is a temporary folder, which goes on `close`."""
        self.is_temporary, self.owner = path is None, secrets.token_hex(8)
        self.path = Path(tempfile.mkdtemp(prefix="glmserve-")) if path is None else path.resolve()
        self.scratch = self.path / "scratch" / self.owner
        if self.path.exists():  # opening the database needs a little room too
            self._free_reserve()
        subfolders = self.scratch.parent, self.path / "datasets", self.path / "results"
        for folder in (self.path, *subfolders):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        make_private(*subfolders, self.path / KEY_FILE)  # The folder itself may be the operator's, and keeps its mode.
        self._lock = self._lock_of(self.owner)
        self._lock.acquire()
        self.scratch.mkdir(mode=0o700)

    def file(self, identifier: str) -> Path:
        is_job = identifier.startswith("job_")
        return self.path / "results" / identifier if is_job else self.path / "datasets" / f"{identifier}.arrow"

    def mark(self, identifier: str) -> Path:
        """Note that this file and its record are about to change, so that a crash between the two can be mended."""
        (self.scratch / f"{identifier}{_PENDING}").touch()
        return self.file(identifier)

    def settle(self, identifier: str, *, keep: bool) -> None:
        if not keep:
            self.file(identifier).unlink(missing_ok=True)
        (self.scratch / f"{identifier}{_PENDING}").unlink(missing_ok=True)

    def marked(self, scratch: Path | None = None) -> list[str]:
        return [marker.stem for marker in (scratch or self.scratch).glob(f"*{_PENDING}")]

    def is_alive(self, owner: str) -> bool:
        try:
            with self._lock_of(owner):
                return False
        except Timeout:
            return True

    def sweep(self, is_recorded: Callable[[str], bool]) -> None:
        """Remove what servers that have died left unfinished."""
        for scratch in self.scratch.parent.iterdir():
            if scratch.is_dir() and scratch != self.scratch and not self.is_alive(scratch.name):
                for identifier in self.marked(scratch):
                    if not is_recorded(identifier):
                        self.file(identifier).unlink(missing_ok=True)
                self._remove(scratch)

    def keep_reserve(self) -> None:
        reserve = self.path / "reserve"
        with suppress(OSError):
            if not self.is_temporary and not (reserve.exists() and reserve.stat().st_size == _RESERVE_BYTES):
                reserve.write_bytes(os.urandom(_RESERVE_BYTES))

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        self._free_reserve()
        try:
            yield
        finally:
            self.keep_reserve()

    def size(self) -> int:
        """Of the datasets and results."""
        total = 0
        for file in (*self.path.glob("datasets/*"), *self.path.glob("results/*")):
            with suppress(FileNotFoundError):
                total += file.stat().st_size
        return total

    def close(self) -> None:
        self._lock.release()
        if self.is_temporary:
            shutil.rmtree(self.path)
        elif not self.marked():
            self._remove(self.scratch)

    def _free_reserve(self) -> None:
        if shutil.disk_usage(self.path).free < _RESERVE_BYTES:
            (self.path / "reserve").unlink(missing_ok=True)

    def _remove(self, scratch: Path) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.with_suffix(".lock").unlink(missing_ok=True)

    def _lock_of(self, owner: str) -> FileLock:
        return FileLock(self.scratch.parent / f"{owner}.lock", timeout=0, thread_local=False)


def make_durable(path: Path) -> None:
    """A file's name lasts only once its folder is synced too."""
    for synced in (path, path.parent) if os.name == "posix" else (path,):
        descriptor = os.open(synced, os.O_RDONLY if synced.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
