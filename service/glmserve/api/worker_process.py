"""The server's handle on one worker process, which outlasts the process when that has to be replaced."""

import multiprocessing
import os
from pathlib import Path

from glmserve.api.worker import work
from glmserve.settings import Settings


class WorkerProcess:
    def __init__(self, settings: Settings, scratch: Path, *, only_scores: bool) -> None:
        self._settings, self.only_scores = settings, only_scores
        self._drafts = scratch / f"worker-{os.urandom(4).hex()}"
        self.start()

    def start(self) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.is_warm, (self.connection, theirs) = False, spawn.Pipe()
        arguments = theirs, self._settings, self._drafts, self.only_scores
        with theirs:
            process = spawn.Process(target=work, args=arguments, name="glmserve-worker", daemon=True)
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

    def stop(self) -> None:
        self.kill()
        self._process.join()
        self.connection.close()
        for draft in self._drafts.parent.glob(f"{self._drafts.name}*.draft"):
            draft.unlink(missing_ok=True)
