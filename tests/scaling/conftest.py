import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from distributed import Client

from harness import free_port


@pytest.fixture(scope="session")
def policies():
    """More rows than one slice or one block holds, sorted, with gaps and a level that comes late."""
    rng, n = np.random.default_rng(0), 300_000
    x, years = np.sort(rng.normal(size=n)), rng.uniform(0.1, 2, n).round(3)
    frame = pd.DataFrame({"x": x, "z": rng.normal(size=n).round(4), "g": rng.choice(list("abcd"), n), "years": years})
    frame["day"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 999, n), unit="D")).date
    frame.loc[n - 2000 :, "g"], frame.loc[::997, "z"] = "late", np.nan
    return frame.assign(y=rng.poisson(years * np.exp(np.sin(x) + 0.2 * (frame.g == "b"))))


class Dask:
    """A scheduler and one-thread workers, started by Dask's own commands."""

    def __init__(self, folder):
        self.address, self._folder, self.processes = f"tcp://127.0.0.1:{(port := free_port())}", folder, []
        self._start("scheduler", "--host", "127.0.0.1", "--port", str(port))

    def add_worker(self):
        return self._start("worker", self.address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny")

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.processes.append(subprocess.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def tasks_done(self):
        with Client(self.address) as client:
            return list(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    cluster = Dask(tmp_path_factory.mktemp("dask"))
    for _ in range(2):
        cluster.add_worker()
    with Client(cluster.address, timeout=60) as client:
        client.wait_for_workers(2, timeout=60)
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()
