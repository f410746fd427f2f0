"""Restarts, a worker process that dies, and a client that leaves."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count

import numpy as np
import orjson
import pytest

from harness import Server, endless_fit, eventually

SMALL = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}


@pytest.mark.slow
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


@pytest.mark.slow
def test_memory_keeps_nothing_over_a_restart(tmp_path):
    with Server(tmp_path, workers=1, store="memory") as first:
        model = first.api.fit(dataset_id=first.api.upload(SMALL)["dataset_id"], target="y")
    assert not list(tmp_path.iterdir())
    with Server(tmp_path, workers=1, store="memory") as second:
        assert second.api.get(f"/models/{model['model_id']}").status_code == 404
        assert not second.api.get("/datasets").json()["items"]


@contextmanager
def under_way(server, folder, body):
    with closing(HTTPConnection("127.0.0.1", server.api.base_url.port)) as connection:
        connection.request("POST", "/fit", body)
        eventually(lambda: list((folder / "datasets").iterdir()))
        yield connection


@pytest.mark.slow
def test_a_worker_killed_while_idle_fails_no_request(server):
    model, workers = server.api.fit(SMALL, target="y"), server.workers()
    for worker in workers:
        worker.kill()
    assert workers
    assert server.api.fit(SMALL, target="y")["fits"] == model["fits"]


@pytest.mark.slow
def test_a_worker_killed_in_a_fit_fails_it_and_leaves_nothing(tmp_path):
    with Server(tmp_path, workers=1) as server, under_way(server, tmp_path, orjson.dumps(endless_fit())) as connection:
        server.workers()[0].kill()
        assert orjson.loads(connection.getresponse().read())["code"] == "worker_failed"
        eventually(lambda: not list((tmp_path / "datasets").iterdir()))
        server.api.fit(SMALL, target="y")


def test_a_full_queue_is_busy_until_a_client_leaves(tmp_path):
    with Server(tmp_path, workers=1, max_queue=0) as server:
        with under_way(server, tmp_path, orjson.dumps(endless_fit())):
            refused = server.api.send_data("/fit", SMALL, target="y")
            assert server.api.send_data("/fit", SMALL, {"Prefer": "respond-async"}, target="y").status_code == 503
            assert (refused.status_code, refused.json()["code"], refused.headers["retry-after"]) == (503, "busy", "1")
        eventually(lambda: server.api.send_data("/fit", SMALL, target="y").status_code == 201)
        assert len(server.api.get("/models").json()["items"]) == 1
        assert 'route="POST /fit",status="499"} 1.0' in server.api.get("/metrics").text
        eventually(lambda: not list((tmp_path / "datasets").iterdir()))


def test_a_killed_server_loses_nothing_that_it_acknowledged(tmp_path):
    with Server(tmp_path, workers=2) as first, ThreadPoolExecutor(1) as pool:
        api, workers, models = first.api, first.workers(), []
        done = api.ended(api.begin("/predict", SMALL, model_id=api.fit(SMALL, target="y")["model_id"]))
        job = api.begin("/fit", **endless_fit())
        eventually(lambda: list((tmp_path / "datasets").iterdir()))
        pool.submit(lambda: [models.append(api.fit(SMALL, target="y")) for _ in count()])
        eventually(lambda: len(models) > 20)
        first.process.kill()
    eventually(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    with Server(tmp_path, workers=1) as second:
        assert [second.api.get(f"/models/{model['model_id']}").json() for model in models] == models
        assert second.api.diagnose(models[-1])
        assert second.api.get(f"/jobs/{done['job_id']}").json() == done
        cut_off = second.api.get(job).json()
        assert (cut_off["status"], cut_off["error"]["code"]) == ("failed", "interrupted")
        assert not list((tmp_path / "datasets").iterdir())
    assert not list((tmp_path / "scratch").glob("*/"))


@pytest.mark.slow
def test_a_stop_lets_requests_and_jobs_finish_in_the_time_allowed(tmp_path):
    with Server(tmp_path, workers=2, drain_seconds=3) as first, ThreadPoolExecutor(1) as pool:
        api, workers = first.api, first.workers()
        endless = api.begin("/fit", **endless_fit())
        for worker in workers:
            worker.suspend()
        job, request = api.begin("/fit", SMALL, target="y"), pool.submit(api.fit, SMALL, target="y")
        eventually(lambda: "glmserve_tasks 3.0" in api.get("/metrics").text)
        for process in (first.process, *workers):
            process.terminate()
        for worker in workers:
            worker.resume()
        model = request.result()
        first.process.wait(60)
    with Server(tmp_path, workers=1) as second:
        assert second.api.get(job).json()["result"]["fits"] == model["fits"]
        assert second.api.get(endless).json()["error"]["code"] == "interrupted"
