"""A bounded pool of warm worker processes, admitted against one memory budget. A worker that dies fails one request."""

import asyncio
import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glmserve.api.idempotency import Task
from glmserve.api.logs import TaskError, origin
from glmserve.api.payload import Payload, Reply, discard
from glmserve.api.worker import work
from glmserve.core.errors import CancelledError, RefusalError, as_refusal
from glmserve.environment import WORKER_ENVIRONMENT
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.store.interface import RepeatedKeyError

# Cancelled work stops at its next report of progress. If none comes in this time, its process is killed.
_GRACE_SECONDS = 1.0


@dataclass
class Watch:
    """What the event loop and the thread that attends a worker know of one task."""

    cancelled: threading.Event = field(default_factory=threading.Event)
    has_begun: bool = False
    progress: float = 0.0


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
    def __init__(self, settings: Settings, scratch: Path) -> None:
        spawn, self._scratch = multiprocessing.get_context("spawn"), scratch / f"worker-{os.urandom(4).hex()}"
        self.connection, theirs = spawn.Pipe()
        arguments = theirs, settings, self._scratch
        self.process = spawn.Process(target=work, args=arguments, name="glmserve-worker", daemon=True)
        self.process.start()
        theirs.close()
        self.is_warm = False

    def wait_until_warm(self) -> None:
        if not self.is_warm:
            self.connection.recv()
            self.is_warm = True

    def begin(self, task: Task, payload: Payload) -> None:
        self.wait_until_warm()
        self.connection.send((task, payload))
        self.connection.recv()

    def next_message(self, cancelled: threading.Event) -> Any:
        while not self.connection.poll(_GRACE_SECONDS):
            if cancelled.is_set():
                raise CancelledError
        return self.connection.recv()

    def stop(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.join()
        for draft in self._scratch.parent.glob(f"{self._scratch.name}*.draft"):
            draft.unlink()


class Pool:
    def __init__(self, settings: Settings, store: Database) -> None:
        os.environ.update(WORKER_ENVIRONMENT)
        self._settings, self._store, self._budget = settings, store, _Budget(settings.memory_limit)
        self._threads = ThreadPoolExecutor(settings.n_workers, "glmserve-pool")
        self.n_admitted = 0
        self._idle = [_Worker(settings, store.folder.scratch) for _ in range(settings.n_workers)]
        for worker in self._idle:
            worker.wait_until_warm()

    @contextmanager
    def place(self) -> Iterator[None]:
        if self.n_admitted >= self._settings.n_workers + self._settings.max_queue:
            raise RefusalError("busy", "Too many requests are waiting. Try again shortly.")
        self.n_admitted += 1
        try:
            yield
        finally:
            self.n_admitted -= 1

    async def run(self, task: Task, payload: Payload, watch: Watch) -> Reply:
        """The caller holds a `place`. Cancelling this call stops the work."""
        running = self._threads.submit(self._run, task, payload, watch)
        try:
            return await asyncio.wrap_future(running)
        except asyncio.CancelledError:
            watch.cancelled.set()
            running.add_done_callback(_discard_reply)
            raise

    def close(self) -> None:
        self._threads.shutdown()
        for worker in self._idle:
            worker.stop()

    def _run(self, task: Task, payload: Payload, watch: Watch) -> Reply:
        worker = self._idle.pop()  # the one used last, whose memory is warm
        with ExitStack() as afterwards:
            try:
                try:
                    worker.begin(task, payload)
                except (EOFError, OSError):  # it died while idle, which need cost no request
                    worker = self._replaced(worker)
                    worker.begin(task, payload)
                watch.has_begun = True
                outcome = self._converse(worker, watch, afterwards)
            except (EOFError, OSError, CancelledError):
                worker = self._replaced(worker)
                detail = "The worker process died, perhaps for lack of memory. Try again, or with fewer rows or terms."
                raise RefusalError("worker_failed", detail) from None
            finally:
                self._idle.insert(len(self._idle) if worker.is_warm else 0, worker)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _replaced(self, worker: _Worker) -> _Worker:
        worker.stop()
        return _Worker(self._settings, self._store.folder.scratch)

    def _converse(self, worker: _Worker, watch: Watch, afterwards: ExitStack) -> Reply | Exception:
        """Answers the worker's calls until it is done."""
        held = 0
        try:
            while not isinstance(message := worker.next_message(watch.cancelled), Reply | Exception):
                (method, arguments), result = message, None
                if method == "wait_for_memory":
                    held = self._budget.exchange(held, arguments[0], watch.cancelled)
                elif method == "report":
                    watch.progress = max(watch.progress, min(arguments[0], 0.99))
                elif not watch.cancelled.is_set():
                    result = self._ask_store(method, arguments)
                if method == "dataset_path":
                    afterwards.callback(self._settle, *arguments)
                worker.connection.send(CancelledError() if watch.cancelled.is_set() else result)
        finally:
            self._budget.exchange(held, 0, watch.cancelled)
        return message

    def _settle(self, dataset_id: str) -> None:
        with suppress(RefusalError):  # the file stays marked, and is settled once this server has gone
            self._store.settle(dataset_id)

    def _ask_store(self, method: str, arguments: tuple[Any, ...]) -> Any:
        try:
            return getattr(self._store, method)(*arguments)
        except (RepeatedKeyError, CancelledError) as error:
            return error
        except Exception as error:
            return as_refusal(error) or TaskError(origin(error))


def _discard_reply(running: Future[Reply]) -> None:
    if not running.cancelled() and running.exception() is None:
        discard(running.result().content)
