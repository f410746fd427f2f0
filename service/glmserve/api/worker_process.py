"""The server's handle on one worker process, which outlasts the process when that has to be replaced."""

import multiprocessing
import os
import signal
from contextlib import suppress
from multiprocessing.context import ForkServerContext, SpawnContext
from pathlib import Path

from glmserve.api.worker import work
from glmserve.settings import Settings

_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload(["__main__", "glmserve.api.preloaded"])
# What multiprocessing reports of a worker, dead or alive, once the process that forked it has been killed.
_UNKNOWN_EXIT = 255


class WorkerProcess:
    def __init__(self, settings: Settings, scratch: Path, *, only_scores: bool) -> None:
        self._settings, self.only_scores = settings, only_scores
        self._drafts = scratch / f"worker-{os.urandom(4).hex()}"
        self.start()

    def start(self) -> None:
        try:
            self._start(_FORKING)
        except OSError:  # forking needs a socket in the temporary folder, whose path may be too long or not writable
            self._start(multiprocessing.get_context("spawn"))

    def _start(self, context: ForkServerContext | SpawnContext) -> None:
        self.is_warm, (self.connection, theirs) = False, context.Pipe()
        arguments = theirs, self._settings, self._drafts, self.only_scores
        with theirs:
            process = context.Process(target=work, args=arguments, name="glmserve-worker", daemon=True)
            process.start()
        self._process = process

    def wait_until_warm(self) -> None:
        self.connection.recv()
        self.is_warm = True

    @property
    def can_serve(self) -> bool:
        return self.is_warm and self._process.is_alive()

    def kill(self) -> None:
        """Whoever is talking to it then finds the pipe closed."""
        self.is_warm = False
        self._process.kill()
        if self._process.exitcode == _UNKNOWN_EXIT and self._process.pid and not self.connection.closed:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        self._process.join()
        self.connection.close()
        for draft in self._drafts.parent.glob(f"{self._drafts.name}*.draft"):
            draft.unlink(missing_ok=True)
