"""A pass is one task for each partition of the rows. No task needs anything from another, so any may be rerun."""

import ctypes
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from glmserve.cluster.fingerprint import FINGERPRINT, MismatchError, require_same
from glmserve.cluster.shipping import Shipper, forget
from glmserve.core import progress
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design, added_up
from glmserve.core.errors import ClusterError
from glmserve.settings import Settings

_CONNECT_SECONDS, _PATIENCE_SECONDS = 5, 20
_INSTALL_ALIKE = "Install what the server has on each worker, and restart them."
_clients: dict[str, Any] = {}


class Cluster:
    """For one request. It connects only once a design is large enough."""

    def __init__(self, settings: Settings, new_file: Callable[[], Path]) -> None:
        self._address, self.least_rows, self.shipper = settings.dask or "", settings.dask_min_rows, Shipper(new_file)

    def sums(self, design: Design, function: Callable[[Block], Sequence[Any]], last: bool) -> Iterator[Sequence[Any]]:
        client, message, n_parts = self._client(), self.shipper.packed(design, function), len(design.partitions)
        workers, futures = self._workers(client), []
        try:
            for part, blocks in enumerate(design.partitions):  # a worker gets the same rows each time, and keeps them
                place = {"workers": [workers[part * len(workers) // n_parts]], "allow_other_workers": True}
                futures.append(client.submit(_partial_sums, FINGERPRINT, message, blocks, last, pure=False, **place))
            for future in futures:
                yield self._result(client, future)
        finally:
            for future in futures:
                future.release()

    def close(self) -> None:
        self.shipper.discard()
        if self.shipper.sent and (client := _clients.get(self._address)) and client.status == "running":
            with suppress(Exception):  # what a worker keeps is bounded anyway
                client.run(forget, self.shipper.sent, on_error="ignore", callback_timeout=2)

    def _failure(self, cause: str) -> ClusterError:
        return ClusterError(f"The Dask cluster at {self._address} {cause}")

    def _client(self) -> Any:
        from distributed import Client

        if (client := _clients.get(self._address)) is None or client.status != "running":
            try:
                client = _clients[self._address] = Client(self._address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
            except (OSError, ValueError):
                raise self._failure("cannot be reached. Start its scheduler, or serve without --dask.") from None
        return client

    def _workers(self, client: Any) -> list[str]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                if workers := sorted(client.nthreads(callback_timeout=_CONNECT_SECONDS)):
                    return workers
            except Exception:
                raise self._failure("has lost its scheduler. Try again once it is back.") from None
            progress.reached(0)
            time.sleep(0.2)
        raise self._failure("has no workers. Start some with `dask worker`.")

    def _result(self, client: Any, future: Any) -> Sequence[Any]:
        while True:
            progress.reached(0)
            try:
                return list(future.result(timeout=0.5))
            except TimeoutError:
                self._workers(client)
            except FileNotFoundError:
                raise self._failure("cannot see the data folder. Its workers need it at the same path.") from None
            except MismatchError as error:
                raise self._failure(f"has a worker with {error}. {_INSTALL_ALIKE}") from None
            except ImportError:
                raise self._failure(f"has a worker with another glmserve, or none. {_INSTALL_ALIKE}") from None
            except Exception as error:
                raise self._failure(f"could not finish the work ({type(error).__name__}). See its logs.") from None


@cache
def _prepare_process() -> None:
    """As for the server's own workers. Dask has glibc return memory at once, which would page each block in anew."""
    threadpool_limits(1)
    with suppress(AttributeError, OSError, TypeError):
        for setting, size in {-1: 2**28, -3: 2**25}.items():  # the thresholds for trimming and for mapping
            ctypes.CDLL(None).mallopt(setting, size)


def _partial_sums(sender: dict[str, str], message: bytes, blocks: slice, last: bool) -> list[Any]:
    """Runs on a Dask worker."""
    require_same(sender)
    design, function = pickle.loads(message)
    _prepare_process()
    with np.errstate(all="ignore"):
        return added_up(function(design.block(rows, last=last)) for rows in design.spans[blocks])
