"""Defaults follow the container's limits, and rows are refused in plain words where they cannot be spilled."""

import os
import resource
import sys

import psutil
import pytest

from glmserve import settings
from glmserve.core.container import Allowance, allowance
from harness import Server, eventually, statistics
from scaling.swelling import cycles, parquet

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups, and spills rows")

MIB, GIB = 2**20, 2**30
V1_QUOTA = {"cpu/{}cpu.cfs_quota_us": 50_000, "cpu/{}cpu.cfs_period_us": 100_000}
V1 = V1_QUOTA | {"memory/{}memory.limit_in_bytes": GIB}
V2 = {"unified/{}cpu.max": "50000 100000", "unified/{}memory.max": GIB}
UNLIMITED = {
    "cpu/{}cpu.cfs_quota_us": -1,
    "cpu/{}cpu.cfs_period_us": 100_000,
    "memory/{}memory.limit_in_bytes": 2**63 - 4096,
    "unified/{}cpu.max": "max 100000",
    "unified/{}memory.max": "max",
}


def process_in(folder, group, root, files):
    """A stand-in for /proc/self, with both versions of cgroups mounted from `root`."""
    mounts = folder / "control groups"
    for name, value in files.items():
        (mounts / name).parent.mkdir(parents=True, exist_ok=True)
        (mounts / name).write_text(f"{value}\n")
    (folder / "cgroup").write_text(f"4:memory:{group}\n3:cpuset:/other\n2:cpu,cpuacct:{group}\n0::{group}\n")
    place = str(mounts).replace(" ", r"\040")
    (folder / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"30 20 0:30 {root} {place}/memory rw shared:9 - cgroup cgroup rw,memory\n"
        f"31 20 0:31 {root} {place}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        f"32 20 0:32 {root} {place}/unified rw - cgroup2 cgroup2 rw\n"
    )
    return folder


def at(path, files):
    return {name.format(path): value for name, value in files.items()}


@pytest.mark.parametrize("limits", [V1, V2], ids=["v1", "v2"])
@pytest.mark.parametrize(
    ("group", "root", "own", "limited"),
    [
        ("/", "/", "", ""),
        ("/pod/one", "/", "pod/one/", "pod/one/"),
        ("/pod/one", "/", "pod/one/", "pod/"),
        ("/pod/one", "/pod/one", "", ""),
        ("/pod/one/inner", "/pod/one", "inner/", "inner/"),
    ],
    ids=["own namespace", "nested", "limited above", "mounted at its group", "nested below the mount"],
)
def test_the_tightest_limit_counts(tmp_path, limits, group, root, own, limited):
    files = at(own, UNLIMITED) | at(limited, limits) | {"unified/another/memory.max": MIB}
    assert allowance(process_in(tmp_path, group, root, files)) == (1, GIB)


def test_without_limits_the_machine_counts(tmp_path):
    machine = len(os.sched_getaffinity(0)), psutil.virtual_memory().total
    assert allowance(tmp_path / "absent") == allowance(process_in(tmp_path, "/", "/", at("", UNLIMITED))) == machine


@pytest.mark.parametrize(
    ("cores", "memory", "workers", "threads", "limit"),
    [
        (64, GIB, 2, 4, 192 * MIB),
        (2, 2 * GIB, 2, 2, 704 * MIB),
        (1, 512 * MIB, 1, 1, 64 * MIB),
        (8, 2**36, 4, 8, 2**32),
    ],
)
def test_defaults_follow_the_allowance(monkeypatch, cores, memory, workers, threads, limit):
    monkeypatch.setattr(settings, "allowance", lambda: Allowance(cores, memory))
    chosen = settings.Settings()
    assert (chosen.n_workers, settings.allowance().threads, chosen.memory_limit) == (workers, threads, limit)
    assert chosen.max_memory_store_size <= limit
    assert settings.Settings(workers=workers + 1).memory_limit <= limit
    assert settings.Settings(memory_limit="9GiB").memory_limit == 9 * GIB


@pytest.mark.slow
def test_rows_spill_where_they_can_and_are_refused_with_the_reason_elsewhere(tmp_path, monkeypatch):
    def in_new_workers(change):
        (script := tmp_path / "change.py").write_text(change)
        hook = f"os.register_at_fork(after_in_child=lambda: runpy.run_path({str(script)!r}))"
        (tmp_path / "sitecustomize.py").write_text(
            f"import os, runpy, sys\nif 'forkserver' in str(sys.orig_argv): {hook}"
        )

    def reason(rows):
        problem = server.api.refusal("/fit", rows, formula="y ~ x")
        assert problem["code"] == "too_large"
        return problem["detail"]

    rows = parquet(cycles(1_000_000))
    in_new_workers("import mmap; mmap.MADV_HUGEPAGE = 12345")  # the kernel refuses this as it does without huge pages
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Server(tmp_path / "data", memory_limit="16MiB", workers=1) as server:
        worker, _ = server.workers()
        worker.rlimit(resource.RLIMIT_AS, (worker.memory_info().vms + 2 * GIB, resource.RLIM_INFINITY))
        assert statistics(server.api.fit(rows, formula="y ~ x"))["n_rows"] == 1_000_000
        assert "map only" in reason(parquet(cycles(30_000_000)))

        in_new_workers("from glmserve.core import arena; arena._KNOWN_ABI += 1")
        worker.kill()
        eventually(lambda: not worker.is_running())
        assert "unknown C interface" in reason(rows)
        server.api.fit(cycles(99), formula="y ~ x")
