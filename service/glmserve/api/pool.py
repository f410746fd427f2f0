"""A bounded pool of warm worker processes, admitted against one memory budget. A worker that dies fails one request."""

import asyncio
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from glmserve.api.payload import Payload
from glmserve.api.worker import work
from glmserve.core.errors import RefusalError
from glmserve.core.limits import Limits
from glmserve.store.interface import Store
from glmserve.workflows.context import Context

Result = TypeVar("Result")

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


class _Budget:
    def __init__(self, size: int) -> None:
        self._free, self._changed = size, threading.Condition()

    def exchange(self, held: int, wanted: int) -> int:
        """Give back what is held before waiting, so that two requests never wait for each other."""
        with self._changed:
            self._free += held
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._free >= wanted)
            self._free -= wanted
        return wanted


class _Worker:
    def __init__(self, limits: Limits) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.connection, theirs = spawn.Pipe()
        self.process = spawn.Process(target=work, args=(theirs, limits), name="glmserve-worker", daemon=True)
        self.process.start()
        theirs.close()
        self._warm = False

    def wait_until_warm(self) -> None:
        if not self._warm:
            self.connection.recv()
            self._warm = True

    def stop(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.join()


class Pool:
    def __init__(self, size: int, store: Store, limits: Limits) -> None:
        os.environ.update(_WORKER_ENVIRONMENT)
        self._store, self._limits, self._budget = store, limits, _Budget(limits.memory_limit)
        self._threads = ThreadPoolExecutor(size, "glmserve-pool")
        self._idle = [_Worker(limits) for _ in range(size)]
        for worker in self._idle:
            worker.wait_until_warm()

    async def run(self, task: Callable[[Payload, Context], Result], payload: Payload) -> Result:
        result: Result = await asyncio.get_running_loop().run_in_executor(self._threads, self._run, task, payload)
        return result

    def close(self) -> None:
        self._threads.shutdown()
        for worker in self._idle:
            worker.stop()

    def _run(self, task: Callable[[Payload, Context], Any], payload: Payload) -> Any:
        worker = self._idle.pop()  # the one used last, whose memory is warm
        try:
            if not worker.process.is_alive():
                worker = self._replaced(worker)
            kind, value = self._converse(worker, task, payload)
        except (EOFError, OSError):
            worker = self._replaced(worker)
            detail = "The worker process died, perhaps for lack of memory. Try again, or with fewer rows or terms."
            raise RefusalError("worker_failed", detail) from None
        finally:
            self._idle.append(worker)
        if kind == "done":
            return value
        raise value if kind == "refused" else TaskError(value)

    def _replaced(self, worker: _Worker) -> _Worker:
        worker.stop()
        return _Worker(self._limits)

    def _converse(self, worker: _Worker, task: Callable[[Payload, Context], Any], payload: Payload) -> tuple[str, Any]:
        worker.wait_until_warm()
        worker.connection.send((task, payload))
        held = 0
        try:
            while (message := worker.connection.recv())[0] == "call":
                method, arguments = message[1]
                if method == "wait_for_memory":
                    result = held = self._budget.exchange(held, *arguments)
                else:
                    result = self._ask_store(method, arguments)
                worker.connection.send(result)
        finally:
            self._budget.exchange(held, 0)
        return message[0], message[1]

    def _ask_store(self, method: str, arguments: tuple[Any, ...]) -> Any:
        try:
            return getattr(self._store, method)(*arguments)
        except RefusalError as error:
            return error
        except Exception as error:
            return TaskError(f"The store failed: {type(error).__name__}: {getattr(error, 'orig', error)}")
