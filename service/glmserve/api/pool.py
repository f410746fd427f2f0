"""Warm worker processes, and whose turn it is. One of them only scores, so scoring never waits behind a fit."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

from glmserve.api.attending import Attendant, Budget, Kind, Watch
from glmserve.api.idempotency import Task
from glmserve.api.model_cache import ModelCache
from glmserve.api.payload import Payload, Reply, discard
from glmserve.api.usage import Metrics, Usage
from glmserve.api.worker_process import WorkerProcess
from glmserve.core.errors import RefusalError
from glmserve.environment import WORKER_ENVIRONMENT
from glmserve.settings import Settings
from glmserve.store.database import Database

# Cancelled work stops at its next report of progress. If none comes in this time, its process is killed.
_GRACE_SECONDS = 1.0
_RESTART_SECONDS = 1.0
_LARGEST_FOR_SCORING = 2**25


class Pool:
    def __init__(self, settings: Settings, store: Database, models: ModelCache, metrics: Metrics) -> None:
        os.environ.update(WORKER_ENVIRONMENT)
        self._settings, self._metrics, self._loop = settings, metrics, asyncio.get_running_loop()
        self._attendant = Attendant(
            store, models, Budget(settings.memory_limit), self._loop, lambda: bool(self._waiting["scoring"])
        )
        self._workers = [
            WorkerProcess(settings, store.folder.scratch, only_scores=index == settings.n_workers)
            for index in range(settings.n_workers + 1)
        ]
        self._threads, self._is_closing = ThreadPoolExecutor(len(self._workers), "glmserve-pool"), threading.Event()
        self._idle = self._workers.copy()
        self._waiting: dict[Kind, deque[asyncio.Future[WorkerProcess]]] = {kind: deque() for kind in get_args(Kind)}
        self._admitted: set[Watch] = set()
        metrics.tasks.set_function(lambda: len(self._admitted))
        for worker in self._workers:
            worker.wait_until_warm()

    @contextmanager
    def place(self, watch: Watch) -> Iterator[None]:
        self._refuse_if_full(watch)
        self._admitted.add(watch)
        try:
            yield
        finally:
            self._admitted.remove(watch)

    def _refuse_if_full(self, watch: Watch) -> None:
        """Scoring has a queue of its own. The keys of one name may take half of either queue."""
        others = [
            other.usage.key_name for other in self._admitted if other.scores == watch.scores and other is not watch
        ]
        n_workers, most = len(self._workers) if watch.scores else self._settings.n_workers, self._settings.max_queue
        if len(others) >= n_workers + most:
            raise RefusalError("busy", "Too many requests are waiting. Try again shortly.")
        if watch.usage.key and others.count(watch.usage.key_name) >= n_workers + most // 2:
            raise RefusalError("busy", "Too many of this key's requests are waiting. Try again shortly.")

    def check_readiness(self) -> None:
        self.revive()
        if not any(worker.can_serve for worker in self._workers if not worker.only_scores):
            raise RefusalError("worker_failed", "No worker can fit a model until one has been started again.")
        self._refuse_if_full(Watch("scoring", Usage()))

    def revive(self) -> None:
        """Replace the workers that died while idle."""
        for worker in [worker for worker in self._idle if not worker.can_serve]:
            self._idle.remove(worker)
            self._threads.submit(self._release_when_warm, worker)

    async def run(self, task: Task, payload: Payload, watch: Watch) -> Reply:
        """The caller holds a `place`. Cancelling this call stops the work. A job's time runs once it has a worker."""
        setting = "max_job_seconds" if watch.kind == "job" else "max_request_seconds"
        seconds, reply = getattr(self._settings, setting), None
        if watch.kind == "scoring" and isinstance(payload.body, Path):
            watch.is_heavy = payload.body.stat().st_size > _LARGEST_FOR_SCORING
        try:
            async with asyncio.timeout(None if watch.kind == "job" else seconds) as deadline:
                while reply is None:
                    if watch.is_heavy:
                        self._refuse_if_full(watch)
                    kind = "request" if watch.is_heavy else watch.kind
                    worker = await self._claim(kind, is_small=isinstance(payload.body, bytes))
                    deadline.reschedule(deadline.when() or self._loop.time() + seconds)
                    reply = await self._run_in(worker, task, payload, watch)
        except TimeoutError:
            what = "The work was stopped" if watch.has_begun else "No worker was free"
            remedy = "Ask for less" if watch.kind == "job" else "Send it as a job, with `Prefer: respond-async`"
            raise RefusalError(
                "timed_out", f"{what} after {seconds:g} s. {remedy}, or raise the server's `{setting}`."
            ) from None
        watch.usage.count(reply)
        return reply

    def close(self) -> None:
        self._is_closing.set()
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.stop()

    async def _claim(self, kind: Kind, *, is_small: bool) -> WorkerProcess:
        """Of the idle workers the one used last, whose memory is warm. Large predictions spare the one that scores."""
        asked_at = time.monotonic()
        if free := [worker for worker in reversed(self._idle) if kind == "scoring" or not worker.only_scores]:
            self._idle.remove(worker := max(free, key=lambda worker: worker.only_scores == is_small))
        else:
            self._waiting[kind].append(turn := self._loop.create_future())
            try:
                worker = await turn
            except asyncio.CancelledError:
                if not turn.cancelled():  # its turn had just come
                    self._release(turn.result())
                with suppress(ValueError):
                    self._waiting[kind].remove(turn)
                raise
        self._metrics.waited(kind).observe(time.monotonic() - asked_at)
        return worker

    def _release(self, worker: WorkerProcess) -> None:
        # Scoring has its own worker, so it takes one of the others only if nothing else wants that.
        kinds: tuple[Kind, ...] = ("scoring",) if worker.only_scores else ("request", "job", "scoring")
        for kind in kinds:
            while self._waiting[kind]:
                if not (turn := self._waiting[kind].popleft()).cancelled():
                    turn.set_result(worker)
                    return
        self._idle.append(worker)

    async def _run_in(self, worker: WorkerProcess, task: Task, payload: Payload, watch: Watch) -> Reply | None:
        """None if another worker must be tried: this one had died while idle, or only scores and the task is heavy."""
        outcome: Future[Reply | Exception | None] = Future()
        outcome.set_running_or_notify_cancel()
        self._threads.submit(self._attend, worker, task, payload, watch, outcome)
        try:
            result = await asyncio.wrap_future(outcome)
        except asyncio.CancelledError:
            watch.cancelled.set()
            outcome.add_done_callback(_discard_reply)
            self._loop.call_later(_GRACE_SECONDS, lambda: None if outcome.done() else worker.kill())
            raise
        if watch.is_heavy and worker.only_scores:
            watch.has_begun = False
            return None
        if isinstance(result, Exception):
            raise result
        return result

    def _attend(
        self,
        worker: WorkerProcess,
        task: Task,
        payload: Payload,
        watch: Watch,
        outcome: Future[Reply | Exception | None],
    ) -> None:
        result: Reply | Exception | None
        try:
            result = self._attendant.run(worker, task, payload, watch)
        except Exception as error:
            worker.stop()
            detail = "The worker process died, perhaps for lack of memory. Try again, or with fewer rows or terms."
            died = RefusalError("worker_failed", detail) if watch.has_begun else None
            result = died if isinstance(error, EOFError | OSError) else error
        outcome.set_result(result)
        self._release_when_warm(worker)

    def _release_when_warm(self, worker: WorkerProcess) -> None:
        while not (worker.can_serve or self._is_closing.is_set()):
            self._metrics.worker_restarts.inc()
            try:
                worker.stop()
                worker.start()
                worker.wait_until_warm()
            except (EOFError, OSError):
                self._is_closing.wait(_RESTART_SECONDS)
        if not self._is_closing.is_set():
            self._loop.call_soon_threadsafe(self._release, worker)


def _discard_reply(outcome: Future[Reply | Exception | None]) -> None:
    if isinstance(reply := outcome.result(), Reply):
        discard(reply.content)
