"""A worker process: it runs one task at a time, and asks the server for whatever it needs from the store."""

import contextlib
import gc
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

import numpy as np

from glmserve.api.decoding import spent
from glmserve.api.idempotency import Task
from glmserve.api.logs import TaskError, origin
from glmserve.api.payload import Payload, Reply
from glmserve.api.tasks import upload_dataset
from glmserve.api.warm_up import warm_up
from glmserve.core import footprint, progress
from glmserve.core.errors import CancelledError, RefusalError, as_refusal
from glmserve.settings import Settings
from glmserve.store.interface import Store
from glmserve.workflows.context import Context

_IDLE_SECONDS, _REPORT_SECONDS = 20, 0.05
_NICENESS = 10


class _Server:
    """Stands in for the server's objects: calling a method sends the call down the pipe."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._turn = connection, threading.Lock()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        with self._turn:
            self._connection.send((method, arguments))
            result = self._connection.recv()
        if isinstance(result, Exception):
            raise result
        return result

    def give_up(self, refusal: RefusalError) -> None:
        """From any thread, answer the task in hand and end the process. The server starts another."""
        with self._turn:
            try:
                self._connection.send(refusal)
            finally:
                os._exit(1)


def work(connection: Connection, settings: Settings, drafts: Path, only_scores: bool) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # they may reach the whole group, but the server decides when to stop
        signal.signal(stop, signal.SIG_IGN)
    # When the cores are all busy, scoring and the server come first. On Linux a thread inherits its maker's priority,
    # so one is made beforehand, to start the thread that watches memory: that must not wait for those that fill it.
    at_full_priority = ThreadPoolExecutor(1)
    at_full_priority.submit(threading.Thread(target=_end_with_the_server, daemon=True).start).result()
    if not only_scores and hasattr(os, "nice"):
        os.nice(_NICENESS)
    np.seterr(all="ignore")  # overflow and 0/0 are looked for in the results
    server = _Server(connection)
    context = Context(cast(Store, server), settings, drafts, server.wait_for_memory)
    warm_up()
    if settings.dask is not None:
        import_module("distributed")
        import_module("glmserve.cluster.remote")  # it takes the digest of the code that is running
    # Parsing a large JSON body makes millions of objects, and the collector would walk them again and again.
    gc.freeze()
    gc.set_threshold(200_000, 50, 100)
    with at_full_priority:
        context = at_full_priority.submit(context.in_own_process, server.give_up).result()
    with contextlib.suppress(EOFError, ConnectionError):
        connection.send("warm")
        while True:
            if not connection.poll(_IDLE_SECONDS):
                _return_memory()
            task, payload = connection.recv()
            connection.send("begun")
            with progress.heard_by(_now_and_then(server.report)):
                outcome = _outcome(task, payload, context)
            connection.send(outcome)
            del outcome
            spent.clear()
            context.rest()
            if task is upload_dataset:  # or the next fit would map the rows beside the memory that parsed them
                _return_memory()


def _end_with_the_server() -> None:
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(1)


def _now_and_then(report: Callable[[float], None]) -> Callable[[float], None]:
    due, furthest = time.monotonic() + _REPORT_SECONDS, 0.0

    def listener(share: float) -> None:
        nonlocal due, furthest
        furthest = max(furthest, share)
        if time.monotonic() > due:
            report(furthest)
            due = time.monotonic() + _REPORT_SECONDS

    return listener


def _outcome(task: Task, payload: Payload, context: Context) -> Reply | Exception:
    try:
        return context.run(partial(task, payload))
    except CancelledError:
        return CancelledError()
    except Exception as error:
        return as_refusal(error) or TaskError(origin(error))


def _return_memory() -> None:
    """A busy worker keeps freed memory, since fresh pages are slow to touch. An idle one gives it back."""
    gc.collect()
    footprint.give_back()
