"""The cores and memory that this process may use: the machine's, or less where its control groups say so."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_MIB = 2**20
# The private memory of the server or of a worker at rest, with the libraries that a report loads.
_IDLE_PROCESS = 160 * _MIB
# Beside the workers there are the server itself and the process that is kept for scoring.
_OTHER_PROCESSES = 2
# Each thread works on a block of rows of its own.
_BYTES_PER_THREAD = 256 * _MIB
_LEAST_BOUND, _MOST_BOUND = 64 * _MIB, 4096 * _MIB


class Allowance(NamedTuple):
    """What the process may use, and the defaults that follow from it."""

    cores: int
    memory: float

    @property
    def threads(self) -> int:
        return max(1, int(min(self.cores, self.memory / _BYTES_PER_THREAD)))

    @property
    def workers(self) -> int:
        """One for each core, from 2 to 4, as long as the idle processes leave a third of the memory."""
        affordable = 2 / 3 * self.memory / _IDLE_PROCESS - _OTHER_PROCESSES
        return max(1, int(min(max(self.cores, 2), 4, affordable)))

    def share(self, fraction: float, n_workers: int) -> int:
        """Part of the memory that the idle processes leave, in whole MiB, from 64 MiB to 4 GiB."""
        spare = self.memory - _IDLE_PROCESS * (n_workers + _OTHER_PROCESSES)
        return int(min(max(fraction * spare, _LEAST_BOUND), _MOST_BOUND)) // _MIB * _MIB


@cache
def allowance(process: Path = Path("/proc/self")) -> Allowance:
    """A group's limit also binds the groups inside it, so the tightest one on the way up counts."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups(process, "cpu"):
        match _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period] if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [limit for group in _groups(process, "memory") for name in names for limit in _numbers(group / name)]
    return Allowance(cores, min([_machine_memory(), *limits]))


def _machine_memory() -> float:
    with suppress(AttributeError, ValueError, OSError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return math.inf


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's own group and of those around it, in both versions of cgroups."""
    paths = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(process / "mountinfo").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        if (own := paths.get(system[0])) and (system[0] == "cgroup2" or controller in system[-1].split(",")):
            root, folder = map(_unescaped, mount[3:5])
            # A container is often shown only its own group, at the top of the mount.
            inside = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            yield from (Path(folder, step) for step in (inside, *inside.parents))


def _unescaped(path: str) -> str:
    """The list of mounts writes a space or a backslash in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _numbers(*files: Path) -> list[int]:
    """There are none if a file is absent or says `max`."""
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
