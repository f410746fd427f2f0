"""Work has deadlines, and scoring goes on whatever else the workers do."""

from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from glmserve.api import tasks
from glmserve.api.payload import Payload
from glmserve.workflows.effort import is_quick, is_slow
from harness import Server, endless_fit, eventually

SMALL = {"x": [1, 2, 3, 4], "y": [2, 4, 6, 9]}
LONG = [{"type": "expression", "expression": "+".join([f"sin({n}*x)"] * 1500)} for n in range(1, 4)]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    settings = {"workers": 1, "max_queue": 2, "max_request_seconds": 3, "memory_limit": "256MiB"}
    with Server(tmp_path_factory.mktemp("store"), **settings) as server:
        yield server


def metric(api, name):
    return float(api.get("/metrics").text.partition(f"\n{name} ")[2].split()[0])


def test_scoring_goes_on_while_jobs_fill_the_workers_and_the_queue(shared):
    api = shared.api
    model, slow = api.fit(SMALL, target="y"), api.fit(SMALL, target="y", basis=LONG)
    jobs = [api.begin("/fit", **endless_fit()) for _ in range(3)]
    eventually(lambda: api.get("/jobs?status=running").json()["items"])
    assert api.send_data("/fit", SMALL, target="y").json()["code"] == "busy"
    for rows in ({"x": [5]}, b"x\n5\n", b"x\n" + b"5\n" * 100_000):
        assert api.predict(model, rows, interval="prediction")["predictions"]["y"]["mean"][0] == pytest.approx(11)
    assert api.get("/ready").status_code == 200

    listed = api.get("/jobs?limit=2").json()
    items = listed["items"] + api.get(f"/jobs?cursor={listed['next_cursor']}").json()["items"]
    assert [(f"/jobs/{job['job_id']}", job["status"], job["route"]) for job in items] == [
        (job, status, "POST /fit") for job, status in zip(jobs[::-1], ("queued", "queued", "running"), strict=True)
    ]

    # A heavy prediction queues with the fits, and others pass it.
    many = b"x\n" + b"5\n" * 1_000_000
    for own, rows in ((slow, {"x": [5]}), (model, many)):
        assert api.send_data("/predict", rows, model_id=own["model_id"]).json()["code"] == "busy"
    api.delete(jobs.pop())
    eventually(lambda: metric(api, "glmserve_tasks") == 2)
    with ThreadPoolExecutor(1) as pool:
        where = "+".join(["(x %in% 1:99999)"] * 1000) + " > 0"
        waiting = pool.submit(api.send_data, "/predict", {"x": [5]}, model_id=model["model_id"], where=where)
        while not waiting.done():
            assert api.predict(model, b"x\n5\n")
        assert "No worker was free" in waiting.result().json()["detail"]
    for job in jobs:
        api.delete(job)
    eventually(lambda: metric(api, "glmserve_tasks") == 0)
    assert api.predict(slow, {"x": [1]})["predictions"]["y"]["mean"] != [None]
    assert metric(api, 'glmserve_queue_wait_seconds_count{kind="scoring"}') > 3


@pytest.mark.slow
def test_a_call_is_stopped_at_its_deadline_even_in_a_worker_that_hangs(shared):
    api, before = shared.api, metric(shared.api, "glmserve_worker_restarts_total")
    reply = api.send_data("/fit", **endless_fit())
    assert (reply.status_code, reply.json()["code"]) == (503, "timed_out")
    assert "`max_request_seconds`" in reply.json()["detail"]
    assert api.fit(SMALL, target="y")
    assert metric(api, "glmserve_worker_restarts_total") == before
    shared.workers()[0].suspend()
    assert api.send_data("/fit", SMALL, target="y").json()["code"] == "timed_out"
    eventually(lambda: api.get("/ready").status_code == 503)
    assert api.get("/health").status_code == 200
    eventually(lambda: api.get("/ready").status_code == 200)
    assert api.fit(SMALL, target="y")
    assert metric(api, "glmserve_worker_restarts_total") == before + 1


@pytest.mark.slow
def test_a_jobs_time_runs_once_it_has_a_worker(tmp_path):
    with Server(tmp_path, workers=1, max_job_seconds=1) as server:
        api = server.api
        *endless, short = [
            api.begin("/fit", **fields) for fields in (endless_fit(), endless_fit(), {"data": SMALL, "target": "y"})
        ]
        assert [api.ended(job)["error"]["code"] for job in endless] == ["timed_out"] * 2
        assert api.ended(short)["status"] == "succeeded"
        eventually(lambda: not list((tmp_path / "datasets").iterdir()))


@pytest.mark.parametrize(
    ("fields", "quick", "slow"),
    [
        ({"formula": "y ~ log(x) + poly(x, 2)"}, True, False),
        ({"formula": "y ~ cut(x, 0:20000, labels = FALSE)"}, False, False),
        ({"target": [f"y + {n}" for n in range(300)], "basis": []}, False, False),
        ({"target": "y", "basis": LONG}, False, True),
    ],
)
def test_only_a_model_known_to_be_quick_scores_on_the_event_loop(context, fields, quick, slow):
    reply = tasks.fit_model(Payload("", "", [], orjson.dumps({"data": SMALL, **fields})), context)
    model = context.model(orjson.loads(reply.content)["model_id"])
    assert (is_quick(model), is_slow(model)) == (quick, slow)
