"""Restarts, and a worker process that dies."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

from harness import Server

SMALL = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}


def workers_of(server):
    threads = Path(f"/proc/{server.process.pid}/task").iterdir()
    children = [pid for thread in threads for pid in (thread / "children").read_text().split()]
    return [int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def test_sqlite_keeps_everything_over_a_restart(tmp_path, rng):
    with Server(tmp_path, workers=1) as first:
        # A large table is kept in a file of its own, and a small one in the database.
        datasets = [first.api.upload(data) for data in (SMALL, {"x": rng.normal(size=30_000), "y": np.arange(30_000)})]
        models = [first.api.fit(dataset_id=dataset["dataset_id"], formula="y ~ ns(x, 2)") for dataset in datasets]
        predictions = [first.api.predict(model, SMALL, interval="confidence") for model in models]
    with Server(tmp_path, workers=1) as second:
        assert second.api.get("/datasets").json() == {"items": datasets[::-1], "next_cursor": None}
        for model, predicted in zip(models, predictions, strict=True):
            assert second.api.get(f"/models/{model['model_id']}").json() == model
            assert second.api.predict(model, SMALL, interval="confidence") == predicted
            assert second.api.fit(dataset_id=model["dataset_id"], **model["spec"])["fits"] == model["fits"]


def test_memory_keeps_nothing_over_a_restart(tmp_path):
    with Server(tmp_path, workers=1, store="memory") as first:
        model = first.api.fit(dataset_id=first.api.upload(SMALL)["dataset_id"], target="y")
    assert not list(tmp_path.iterdir())
    with Server(tmp_path, workers=1, store="memory") as second:
        assert second.api.get(f"/models/{model['model_id']}").status_code == 404
        assert not second.api.get("/datasets").json()["items"]


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="finds the workers through /proc")
def test_a_killed_worker_fails_at_most_one_request(server):
    model = server.api.fit(SMALL, target="y")
    workers = workers_of(server)
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    first = server.api.send_data("/fit", SMALL, target="y")
    assert workers
    assert first.status_code == 201 or (first.status_code == 503 and "retry-after" in first.headers)
    assert server.api.fit(SMALL, target="y")["fits"] == model["fits"]
