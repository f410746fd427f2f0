"""Times one peer on one workload, in a process of its own with a cap on time and memory."""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
import psutil

from benchmarks import deviance, timing
from benchmarks.peers import PEERS, matrices
from benchmarks.peers.peer import Means, Peer
from benchmarks.report import size
from benchmarks.workloads import Workload

T = TypeVar("T")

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
    # What else there is to compare, such as the effective degrees of freedom.
    detail: float | None = None


def run(peer: Peer, task: Task) -> Outcome:
    return isolated(_attempts, PEERS.index(peer), task)


def isolated(attempts: Callable[..., Iterator[Outcome]], *arguments: Any) -> Outcome:
    """The last outcome that `attempts` yields in a process of its own."""
    receiver, sender = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=_work, args=(attempts, arguments, sender))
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


def _work(attempts: Callable[..., Iterator[Outcome]], arguments: tuple[Any, ...], sender: Connection) -> None:
    warnings.simplefilter("ignore")
    try:
        for outcome in attempts(*arguments):
            sender.send(outcome)
    except Exception as error:
        sender.send(Outcome(fault=f"failed: {type(error).__name__}"))


def _attempts(index: int, task: Task) -> Iterator[Outcome]:
    peer, frame = PEERS[index], pl.read_ipc(task.file)
    fit, y = peer.prepare(task.workload, frame), matrices.target(frame)

    def measure(means: Means) -> Outcome:
        return Outcome(deviance=deviance.of_means(task.workload.family, y, means()))

    return tighten(fit, peer.tolerances, measure, task.deviance * (1 + deviance.TOLERANCE))


def tighten(
    fit: Callable[[Any], T], tolerances: tuple[float | None, ...], measure: Callable[[T], Outcome], goal: float
) -> Iterator[Outcome]:
    """Fits at each tolerance in turn, and times the first whose deviance is at most `goal`."""
    yield Outcome(fault="its process died")
    for tolerance in tolerances:
        first = timing.once(partial(fit, tolerance))
        outcome = replace(measure(first.value), seconds=first.seconds, tolerance=tolerance)
        # Dropping the fitted model frees its design before the next fit.
        warm_up = timing.Timed(first.seconds, None)
        del first
        if outcome.deviance <= goal:
            yield outcome
            yield replace(outcome, seconds=timing.best(partial(fit, tolerance), warm_up).seconds)
            return
        yield replace(outcome, fault="misses the deviance")
