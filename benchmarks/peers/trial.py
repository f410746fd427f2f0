"""Times one peer on one workload, in a process of its own with a cap on time and memory."""

import multiprocessing
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import polars as pl
import psutil

from benchmarks import deviance, timing
from benchmarks.peers import PEERS, matrices
from benchmarks.peers.peer import Peer
from benchmarks.report import size
from benchmarks.workloads import Workload

CAP_SECONDS = 20
CAP_BYTES = psutil.virtual_memory().total // 2
POLL_SECONDS = 0.25

# Forking a clean process that has already imported the libraries saves seconds on every trial.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


@dataclass(frozen=True)
class Task:
    workload: Workload
    file: Path
    deviance: float


@dataclass(frozen=True)
class Outcome:
    seconds: float | None = None
    tolerance: float | None = None
    deviance: float | None = None
    # Why the peer is not counted.
    fault: str | None = None


def run(peer: Peer, task: Task) -> Outcome:
    receiver, sender = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=_work, args=(PEERS.index(peer), task, sender))
    process.start()
    sender.close()
    try:
        return _watch(receiver, psutil.Process(process.pid))
    finally:
        process.kill()
        process.join()


def _watch(receiver: Connection, process: psutil.Process) -> Outcome:
    """The last outcome sent. The time cap applies to each fit."""
    outcome, since = Outcome(fault="its process died"), time.monotonic()
    with suppress(EOFError, psutil.NoSuchProcess):
        while True:
            if receiver.poll(POLL_SECONDS):
                outcome, since = receiver.recv(), time.monotonic()
            elif time.monotonic() - since > CAP_SECONDS:
                return Outcome(fault=f"> {CAP_SECONDS} s")
            elif process.memory_info().rss > CAP_BYTES:
                return Outcome(fault=f"> {size(CAP_BYTES)}")
    return outcome


def _work(index: int, task: Task, sender: Connection) -> None:
    warnings.simplefilter("ignore")
    try:
        for outcome in _attempts(PEERS[index], task):
            sender.send(outcome)
    except Exception as error:
        sender.send(Outcome(fault=f"failed: {type(error).__name__}"))


def _attempts(peer: Peer, task: Task) -> Iterator[Outcome]:
    frame = pl.read_ipc(task.file)
    fit, y = peer.prepare(task.workload, frame), matrices.target(frame)
    yield Outcome(fault="its process died")
    for tolerance in peer.tolerances:
        first = timing.once(partial(fit, tolerance))
        reached = deviance.of_means(task.workload.family, y, first.value())
        # Dropping the fitted model frees its design before the next fit.
        warm_up = timing.Timed(first.seconds, None)
        del first
        if deviance.excess(reached, task.deviance) <= deviance.TOLERANCE:
            yield Outcome(warm_up.seconds, tolerance, reached)
            yield Outcome(timing.best(partial(fit, tolerance), warm_up).seconds, tolerance, reached)
            return
        yield Outcome(warm_up.seconds, tolerance, reached, fault="misses the deviance")
