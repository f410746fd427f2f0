"""What a library must supply to be timed on a smooth, penalised or wide problem."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.peers.trial import Outcome


@dataclass(frozen=True)
class Goal:
    problem: str
    # The most that a rival's deviance may be, penalty included, for its time to count.
    deviance: float
    # What the service chose that defines the problem, such as the centres of bumps.
    chosen: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rival:
    library: str
    settings: str
    # Takes the data as an Arrow file.
    run: Callable[[Path, Goal], Outcome]
