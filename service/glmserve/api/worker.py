"""A worker process: it runs one task at a time, and asks the server for whatever it needs from the store."""

import contextlib
import ctypes
import gc
import signal
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, cast

import numpy as np

from glmserve.api.tasks import upload_dataset
from glmserve.api.warm_up import warm_up
from glmserve.core.errors import RefusalError
from glmserve.core.limits import Limits
from glmserve.store.interface import Store
from glmserve.workflows.context import Context

_IDLE_SECONDS = 20


class _Server:
    """Stands in for the server's objects: calling a method sends the call down the pipe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        self._connection.send(("call", (method, arguments)))
        result = self._connection.recv()
        if isinstance(result, Exception):
            raise result
        return result


def work(connection: Connection, limits: Limits) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server decides when to stop, and then closes the pipe
    np.seterr(all="ignore")  # overflow and 0/0 are looked for in the results
    server = _Server(connection)
    context = Context(cast(Store, server), limits, server.wait_for_memory)
    warm_up()
    # Parsing a large JSON body makes millions of objects, and the collector would walk them again and again.
    gc.freeze()
    gc.set_threshold(200_000, 50, 100)
    with contextlib.suppress(EOFError, ConnectionError):
        connection.send(("done", None))
        while True:
            if not connection.poll(_IDLE_SECONDS):
                _return_memory()
            task, payload = connection.recv()
            connection.send(("begun", None))
            connection.send(_outcome(task, payload, context))
            if task is upload_dataset:  # or the next fit would map the rows beside the memory that parsed them
                _return_memory()


def _outcome(task: Callable[[Any, Context], Any], payload: Any, context: Context) -> tuple[str, Any]:
    try:
        return "done", task(payload, context)
    except RefusalError as error:
        return "refused", error
    except MemoryError:
        return "refused", RefusalError("too_large", "The machine ran out of memory. Use fewer rows or terms.")
    except Exception:
        return "failed", traceback.format_exc()


def _return_memory() -> None:
    """A busy worker keeps freed memory, since fresh pages are slow to touch. An idle one gives it back."""
    gc.collect()
    with contextlib.suppress(AttributeError, OSError, TypeError):  # only glibc has this
        ctypes.CDLL(None).malloc_trim(0)
