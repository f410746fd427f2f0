"""Races the peers, one at a time, and remembers their times for the rest of the run."""

import sys
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks.peers import PEERS, trial
from benchmarks.peers.peer import Peer
from benchmarks.peers.rival import Goal, Rival
from benchmarks.peers.trial import Outcome, Task
from benchmarks.report import ABSENT, duration
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Entry:
    peer: Peer | Rival | None
    outcome: Outcome

    def __str__(self) -> str:
        return f"{duration(self.outcome.seconds)} {self.peer.library}" if self.peer else ABSENT


class Field:
    def __init__(self, folder: Path, enabled: bool) -> None:
        self.enabled = enabled
        self._file = folder / "peers.arrow"
        self._outcomes: dict[tuple[Peer, Workload, int], Outcome] = {}

    def race(self, workload: Workload, frame: pl.DataFrame, deviance: float, standard_errors: bool) -> list[Entry]:
        """The peers that give standard errors, or else those run for their estimates alone."""
        if not self.enabled:
            return []
        peers = [peer for peer in PEERS if peer.standard_errors == standard_errors and peer.suits(workload)]
        frame.write_ipc(self._file)
        for peer in peers:
            if (peer, workload, frame.height) not in self._outcomes:
                print(f"{workload.name}: timing {peer.library} ({peer.settings})", file=sys.stderr)
                self._outcomes[peer, workload, frame.height] = trial.run(peer, Task(workload, self._file, deviance))
        # Left in place, the file would be flushed to disk while something else is timed.
        self._file.unlink()
        return [Entry(peer, self._outcomes[peer, workload, frame.height]) for peer in peers]

    def challenge(self, rivals: tuple[Rival, ...], frame: pl.DataFrame, goal: Goal) -> list[Entry]:
        """The rivals on a smooth, penalised or wide problem."""
        if not self.enabled:
            return []
        frame.write_ipc(self._file)
        entries = []
        for rival in rivals:
            print(f"{goal.problem}: timing {rival.library} ({rival.settings})", file=sys.stderr)
            entries.append(Entry(rival, rival.run(self._file, goal)))
        self._file.unlink()
        return entries


def fastest(entries: list[Entry]) -> Entry:
    """An empty entry when no peer counts."""
    counted = (entry for entry in entries if entry.outcome.fault is None)
    return min(counted, key=lambda entry: entry.outcome.seconds, default=Entry(None, Outcome()))
