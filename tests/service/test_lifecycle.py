"""Restarts, a worker process that dies, and a client that leaves."""

import os
import signal
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import orjson
import pytest

from harness import Server

SMALL = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}
needs_proc = pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="finds workers through /proc")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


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


def endless_fit(rng):
    """Its rows are many enough for a file of their own."""
    data = {"x": rng.normal(size=30_000), "y": rng.normal(size=30_000)}
    solver = {"type": "gradient_descent", "learning_rate": 1e-12, "max_iterations": 1_000_000}
    return orjson.dumps({"data": data, "target": "y", "solver": solver}, option=orjson.OPT_SERIALIZE_NUMPY)


@contextmanager
def under_way(server, folder, body):
    with closing(HTTPConnection("127.0.0.1", server.api.base_url.port)) as connection:
        connection.request("POST", "/fit", body)
        eventually(lambda: list((folder / "datasets").iterdir()))
        yield connection


@needs_proc
def test_a_worker_killed_while_idle_fails_no_request(server):
    model, workers = server.api.fit(SMALL, target="y"), workers_of(server)
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    assert workers
    assert server.api.fit(SMALL, target="y")["fits"] == model["fits"]


@needs_proc
def test_a_worker_killed_in_a_fit_fails_it_and_leaves_nothing(tmp_path, rng):
    with Server(tmp_path, workers=1) as server, under_way(server, tmp_path, endless_fit(rng)) as connection:
        os.kill(*workers_of(server), signal.SIGKILL)
        assert orjson.loads(connection.getresponse().read())["code"] == "worker_failed"
        assert not list((tmp_path / "datasets").iterdir())
        server.api.fit(SMALL, target="y")


def test_a_full_queue_is_busy_until_a_client_leaves(tmp_path, rng):
    with Server(tmp_path, workers=1, max_queue=0) as server:
        with under_way(server, tmp_path, endless_fit(rng)):
            refused = server.api.send_data("/fit", SMALL, target="y")
            assert (refused.status_code, refused.json()["code"], refused.headers["retry-after"]) == (503, "busy", "1")
        eventually(lambda: server.api.send_data("/fit", SMALL, target="y").status_code == 201)
        assert len(server.api.get("/models").json()["items"]) == 1
        assert 'route="POST /fit",status="499"} 1.0' in server.api.get("/metrics").text
        assert not list((tmp_path / "datasets").iterdir())
