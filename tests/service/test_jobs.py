"""Calls that answer at once, and calls that are sent twice."""

import io
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pyarrow.csv
import pytest
from pydantic import TypeAdapter

from glmserve.core import progress
from glmserve.core.errors import RefusalError
from glmserve.schemas.jobs import Job
from glmserve.store.jobs import JobRecords
from harness import Server, endless_fit, eventually

SMALL = {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]}
CSV = b"x,y\n1,1\n2,3\n3,2\n4,5\n"


def test_a_job_ends_with_what_the_call_would_have_answered(api):
    fitted = api.ended(api.begin("/fit", SMALL, target="y"))
    model = fitted["result"]
    assert (fitted["status"], fitted["progress"], fitted["error"]) == ("succeeded", 1, None)
    assert model == api.get(f"/models/{model['model_id']}").json()
    for route, data in (("/predict", SMALL), ("/diagnostics", None)):
        job = api.begin(route, data, model_id=model["model_id"])
        assert api.ended(job)["result"] == api.expect(200, route, data, model_id=model["model_id"])
        TypeAdapter(Job).validate_json(api.get(job).content)
        assert [api.delete(job).status_code, api.get(job).status_code] == [204, 404]


def test_a_file_of_predictions_is_fetched_apart(api):
    model = api.fit(SMALL, target="y")
    result = api.ended(api.begin("/predict", SMALL, {"Accept": "text/csv"}, model_id=model["model_id"]))["result"]
    for _ in range(2):
        means = pyarrow.csv.read_csv(io.BytesIO(api.get(result["url"]).content))["y.mean"].to_pylist()
        assert means == api.predict(model, SMALL)["predictions"]["y"]["mean"]


def test_a_refusal_becomes_the_jobs_error(api):
    job = api.begin("/fit", SMALL, target="z")
    ended = api.ended(job)
    assert (ended["status"], ended["result"], ended["error"]) == (
        "failed",
        None,
        api.refusal("/fit", SMALL, target="z"),
    )
    assert api.get(f"{job}/result").status_code == 409


def test_progress_rises_as_the_work_is_done(api, rng):
    model = api.fit({"x": rng.normal(size=300), "y": rng.poisson(2, 300)}, target="y", family="poisson")
    job, seen = api.begin("/diagnostics", model_id=model["model_id"], bias_variance={"replicates": 2000}), [0]
    eventually(lambda: seen.append(api.get(job).json()["progress"]) or seen[-1] == 1)
    assert seen == sorted(seen)
    assert len({int(4 * share) for share in seen}) == 5


def test_stages_divide_their_share():
    heard = []
    with progress.heard_by(heard.append), progress.stage(0.5, 1):
        for _ in progress.steps("ab"):
            progress.converging(1.0, 1e-5, 1e-10)
    assert sorted(set(heard)) == pytest.approx([0.5, 0.625, 0.75, 0.875, 1])


def test_cancelling_frees_the_worker_and_stores_nothing(tmp_path):
    with Server(tmp_path, workers=1, memory_limit="64MiB") as server:
        api, workers = server.api, server.workers()
        running, queued = (api.begin("/fit", **endless_fit()) for _ in range(2))
        eventually(lambda: api.get(running).json()["progress"])
        assert api.get(queued).json()["status"] == "queued"
        for job in (queued, running):
            assert api.delete(job).status_code == 204
            assert api.get(job).json()["status"] == "cancelled"
        model = api.fit(SMALL, target="y")
        assert [item["model_id"] for item in api.get("/models").json()["items"]] == [model["model_id"]]
        assert not list((tmp_path / "datasets").iterdir())
        assert server.workers() == workers


def test_a_job_expires_only_once_it_has_ended(context):
    records = JobRecords(context.store)
    waiting, done = (records.create(job_id, "/fit", None) for job_id in ("job_" + "a" * 24, "job_" + "b" * 24))
    records.put_result(done.id, b"{}")
    assert records.end(done.id, "succeeded", {})
    records.expire(timedelta(hours=1))
    assert context.store.folder.file(done.id).exists()
    records.expire(timedelta())
    assert records.read(waiting.id) == waiting
    assert not context.store.folder.file(done.id).exists()
    with pytest.raises(RefusalError, match="no job"):
        records.read(done.id)


@pytest.mark.parametrize("data", [SMALL, CSV], ids=["json", "form"])
@pytest.mark.parametrize(("route", "fields"), [("/fit", {"target": "y"}), ("/datasets", {})])
def test_a_key_stores_once(api, request, route, fields, data):
    def send(**more):
        return api.send_data(route, data, {"Idempotency-Key": request.node.name}, **fields, **more)

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: send(), range(4)))
    ((status, location, _),) = {(reply.status_code, reply.headers["location"], reply.content) for reply in replies}
    assert status == 201
    assert "Idempotency-Key" in send(where="x > 1").json()["detail"]
    api.delete(location)
    assert send().headers["location"] != location


def test_a_refusal_does_not_use_up_its_key(api):
    key = {"Idempotency-Key": "second try"}
    assert api.send_data("/fit", SMALL, key, target="z").status_code == 422
    first, again = (api.ended(api.begin("/fit", SMALL, key, target="y"))["result"] for _ in range(2))
    assert first == again == api.send_data("/fit", SMALL, key, target="y").json()
    api.ended(job := api.begin("/fit", SMALL, key, target="y"))
    api.delete(f"/models/{first['model_id']}")
    assert api.get(job).status_code == 404
