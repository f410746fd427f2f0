"""A bounded pool of warm worker processes, admitted against one memory budget. A worker that dies fails one request."""

import asyncio
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from glmserve.api.payload import Payload
from glmserve.api.worker import work
from glmserve.core.errors import RefusalError
from glmserve.core.limits import Limits
from glmserve.store.interface import Store
from glmserve.workflows.context import Context

Result = TypeVar("Result")

# Cancelled work that ends within this time is left to, since a new worker takes longer to start.
_GRACE_SECONDS = 1.0
_WORKER_ENVIRONMENT = {
    # Rows are spread over threads a block at a time, so BLAS must not add threads of its own.
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    # Reuse freed memory: touching fresh pages can cost more than the arithmetic done in them.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


class TaskError(Exception):
    """A fault of the service's own, raised in a worker. Its text is the worker's traceback."""


class _CancelledError(Exception):
    pass


class _Budget:
    def __init__(self, size: int) -> None:
        self._free, self._changed = size, threading.Condition()

    def exchange(self, held: int, wanted: int, cancelled: threading.Event) -> int:
        """Give back what is held before waiting, so that two requests never wait for each other."""
        with self._changed:
            self._free += held
            self._changed.notify_all()
            while not self._changed.wait_for(lambda: self._free >= wanted, _GRACE_SECONDS):
                if cancelled.is_set():
                    return 0
            self._free -= wanted
        return wanted


class _Worker:
    def __init__(self, limits: Limits) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.connection, theirs = spawn.Pipe()
        self.process = spawn.Process(target=work, args=(theirs, limits), name="glmserve-worker", daemon=True)
        self.process.start()
        theirs.close()
        self.is_warm = False

    def wait_until_warm(self) -> None:
        if not self.is_warm:
            self.connection.recv()
            self.is_warm = True

    def begin(self, task: Callable[[Payload, Context], Any], payload: Payload) -> None:
        self.wait_until_warm()
        self.connection.send((task, payload))
        self.connection.recv()

    def next_message(self, cancelled: threading.Event) -> Any:
        while not self.connection.poll(_GRACE_SECONDS):
            if cancelled.is_set():
                raise _CancelledError
        return self.connection.recv()

    def stop(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.join()


class Pool:
    def __init__(self, size: int, queue: int, store: Store, limits: Limits) -> None:
        os.environ.update(_WORKER_ENVIRONMENT)
        self._store, self._limits, self._budget = store, limits, _Budget(limits.memory_limit)
        self._threads, self._places = ThreadPoolExecutor(size, "glmserve-pool"), size + queue
        self._idle = [_Worker(limits) for _ in range(size)]
        for worker in self._idle:
            worker.wait_until_warm()

    async def run(self, task: Callable[[Payload, Context], Result], payload: Payload) -> Result:
        """Cancelling this call stops the work."""
        if not self._places:
            raise RefusalError("busy", "Too many requests are waiting. Try again shortly.")
        self._places, cancelled = self._places - 1, threading.Event()
        try:
            result: Result = await asyncio.wrap_future(self._threads.submit(self._run, task, payload, cancelled))
        finally:
            self._places += 1
            cancelled.set()
        return result

    def close(self) -> None:
        self._threads.shutdown()
        for worker in self._idle:
            worker.stop()

    def _run(self, task: Callable[[Payload, Context], Any], payload: Payload, cancelled: threading.Event) -> Any:
        worker = self._idle.pop()  # the one used last, whose memory is warm
        drafts: list[Path] = []
        try:
            try:
                worker.begin(task, payload)
            except (EOFError, OSError):  # it died while idle, which need cost no request
                worker = self._replaced(worker)
                worker.begin(task, payload)
            kind, value = self._converse(worker, cancelled, drafts)
        except (EOFError, OSError, _CancelledError):
            worker = self._replaced(worker)
            detail = "The worker process died, perhaps for lack of memory. Try again, or with fewer rows or terms."
            raise RefusalError("worker_failed", detail) from None
        finally:
            self._idle.insert(len(self._idle) if worker.is_warm else 0, worker)
            for draft in drafts:
                draft.unlink(missing_ok=True)
        if kind == "done":
            return value
        raise value if kind == "refused" else TaskError(value)

    def _replaced(self, worker: _Worker) -> _Worker:
        worker.stop()
        return _Worker(self._limits)

    def _converse(self, worker: _Worker, cancelled: threading.Event, drafts: list[Path]) -> tuple[str, Any]:
        """Answers the worker's calls until it is done. `drafts` keeps the files that it began and no record names."""
        held = 0
        try:
            while (message := worker.next_message(cancelled))[0] == "call":
                method, arguments = message[1]
                result: object = None
                if method == "wait_for_memory":
                    held = self._budget.exchange(held, arguments[0], cancelled)
                if cancelled.is_set():
                    result = RefusalError("worker_failed", "The request was cancelled.")
                elif method != "wait_for_memory":
                    result = self._ask_store(method, arguments)
                if method == "dataset_path" and isinstance(result, Path):
                    drafts.append(result)
                elif method == "add" and result is None:
                    drafts.clear()
                worker.connection.send(result)
        finally:
            self._budget.exchange(held, 0, cancelled)
        return message[0], message[1]

    def _ask_store(self, method: str, arguments: tuple[Any, ...]) -> Any:
        try:
            return getattr(self._store, method)(*arguments)
        except RefusalError as error:
            return error
        except Exception as error:
            return TaskError(f"The store failed: {type(error).__name__}: {getattr(error, 'orig', error)}")
