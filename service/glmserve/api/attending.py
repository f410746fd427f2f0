"""One task in one worker, seen from the thread that attends it: the worker's calls for memory and for the store."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from glmserve.api.idempotency import Task
from glmserve.api.logs import TaskError, origin
from glmserve.api.model_cache import ModelCache
from glmserve.api.payload import Payload, Reply
from glmserve.api.usage import Usage
from glmserve.api.worker_process import WorkerProcess
from glmserve.core.errors import CancelledError, RefusalError, as_refusal
from glmserve.store.database import Database
from glmserve.store.interface import NewDataset, NewModel, Receipt, RepeatedKeyError

# A call of /predict, any other call that waits for its answer, or a job.
Kind = Literal["scoring", "request", "job"]

_POLL_SECONDS, RETRY_SECONDS = 0.1, 0.5
# The worker that only scores never waits for memory. It hands back a task that needs more than either of these.
_SHARE_FOR_SCORING, _MOST_FOR_SCORING = 1 / 8, 2**27
# It also hands back one that has run this long while others wait.
_TURN_SECONDS = 0.25


@dataclass(eq=False)
class Watch:
    """What the event loop and the thread that attends a worker know of one task."""

    kind: Kind
    usage: Usage
    cancelled: threading.Event = field(default_factory=threading.Event)
    has_begun: bool = False
    is_heavy: bool = False  # scoring that would keep other scoring waiting, and so queues like any other request
    progress: float = 0.0

    @property
    def scores(self) -> bool:
        """Whether its place is in the queue for scoring."""
        return self.kind == "scoring" and not self.is_heavy


class Budget:
    def __init__(self, size: int) -> None:
        self.size, self._free, self._changed = size, size, threading.Condition()

    def exchange(self, held: int, wanted: int, cancelled: threading.Event) -> int:
        """Give back what is held before waiting, so that two requests never wait for each other."""
        with self._changed:
            self._free += held
            self._changed.notify_all()
            while not self._changed.wait_for(lambda: self._free >= wanted, _POLL_SECONDS):
                if cancelled.is_set():
                    return 0
            self._free -= wanted
        return wanted


@dataclass(frozen=True)
class Attendant:
    store: Database
    models: ModelCache
    budget: Budget
    loop: asyncio.AbstractEventLoop
    is_scoring_waiting: Callable[[], bool]

    def run(self, worker: WorkerProcess, task: Task, payload: Payload, watch: Watch) -> Reply | Exception:
        """Raises EOFError or OSError if the worker dies."""
        worker.connection.send((task, payload))
        worker.connection.recv()
        watch.has_begun, held, began = True, 0, time.monotonic()
        with ExitStack() as afterwards:
            afterwards.callback(lambda: self.budget.exchange(held, 0, watch.cancelled))
            while not isinstance(message := worker.connection.recv(), Reply | Exception):
                (method, arguments), result = message, None
                if method == "wait_for_memory" and worker.only_scores:
                    watch.is_heavy |= arguments[0] > min(_SHARE_FOR_SCORING * self.budget.size, _MOST_FOR_SCORING)
                elif method == "wait_for_memory":
                    held = self.budget.exchange(held, arguments[0], watch.cancelled)
                elif method == "report":
                    watch.progress = max(watch.progress, min(arguments[0], 0.99))
                    is_long = worker.only_scores and time.monotonic() > began + _TURN_SECONDS
                    watch.is_heavy |= is_long and self.is_scoring_waiting()
                elif not watch.cancelled.is_set():
                    result = self._answer(method, arguments, watch)
                if method == "dataset_path":
                    afterwards.callback(self._settle, *arguments)
                must_stop = watch.cancelled.is_set() or (watch.is_heavy and worker.only_scores)
                worker.connection.send(CancelledError() if must_stop else result)
        return message

    def _settle(self, dataset_id: str) -> None:
        with suppress(RefusalError):  # the store settles it later
            self.store.settle(dataset_id)

    def _answer(self, method: str, arguments: tuple[Any, ...], watch: Watch) -> Any:
        """A job waits out an outage of the store, so that its work is not lost."""
        own: dict[str, Callable[..., Any]] = {"model": self._model, "add": self._add}
        is_repeat = False
        while True:
            try:
                return (
                    own[method](*arguments, watch, is_repeat)
                    if method in own
                    else getattr(self.store, method)(*arguments)
                )
            except (RepeatedKeyError, CancelledError) as error:
                return error
            except Exception as error:
                refusal = as_refusal(error)
                is_repeat = watch.kind == "job" and refusal is not None and refusal.code == "store_unavailable"
                if not is_repeat or watch.cancelled.wait(RETRY_SECONDS):
                    return refusal or TaskError(origin(error))

    def _model(self, name: str, watch: Watch, is_repeat: bool) -> bytes:
        if watch.kind == "scoring":
            cached = asyncio.run_coroutine_threadsafe(self.models.get(name), self.loop).result()
            watch.usage.name_model(name, cached.model_id)
            watch.is_heavy |= cached.is_slow
            return cached.stored
        watch.usage.name_model(name, model_id := self.store.model_id(name))
        return self.store.model(model_id)

    def _add(
        self, dataset: NewDataset | None, model: NewModel | None, receipt: Receipt, watch: Watch, is_repeat: bool
    ) -> None:
        """A commit may have gone through although its answer was lost."""
        made = model.about["model_id"] if model else dataset.about["dataset_id"] if dataset else ""
        if not (is_repeat and self.store.has(made)):
            self.store.add(dataset, model, receipt)
        watch.usage.model_id = model.about["model_id"] if model else None
