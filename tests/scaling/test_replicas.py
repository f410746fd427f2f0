"""Two servers on one PostgreSQL database and one data folder."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from glmserve.api.recent import TRUSTED_SECONDS
from harness import Server, endless_fit, eventually

LARGE = {"x": np.arange(30_000) % 7, "y": np.arange(30_000) % 5}
ROW = {"x": [1]}


@pytest.fixture(scope="module")
def replicas(postgres, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("shared"), postgres.new_database()
    first, second = (Server(folder, store=url, workers=1) for _ in range(2))  # they migrate at the same moment
    with first, second:
        yield first, second


def test_a_model_fitted_on_one_serves_on_the_other(replicas):
    one, other = (replica.api for replica in replicas)
    model = one.fit(LARGE, target="y")
    assert other.predict(model, ROW) == one.predict(model, ROW)
    assert other.diagnose(model) == one.diagnose(model)


def test_a_switch_and_a_delete_hold_on_the_other_in_the_stated_time(replicas):
    one, other = (replica.api for replica in replicas)
    old, new = (one.fit(LARGE, formula=formula) for formula in ("y ~ 1", "y ~ x"))
    one.put("/aliases/live", json={"model_id": old["model_id"]})
    assert other.predict({"model_id": "live"}, ROW) == other.predict(old, ROW)
    one.put("/aliases/live", json={"model_id": new["model_id"]})
    one.delete(f"/models/{old['model_id']}")
    time.sleep(TRUSTED_SECONDS)
    assert other.predict({"model_id": "live"}, ROW)["model_id"] == new["model_id"]
    other.expect(404, "/predict", ROW, model_id=old["model_id"])


def test_a_key_sent_to_both_stores_once(replicas):
    with ThreadPoolExecutor(2) as pool:
        replies = pool.map(
            lambda replica: replica.api.send_data("/fit", LARGE, {"Idempotency-Key": "k"}, target="y"), replicas
        )
    assert len({reply.json()["model_id"] for reply in replies}) == 1


def test_a_database_that_is_away_is_named_and_then_used_again(replicas, postgres):
    api = replicas[0].api
    postgres.control("stop")
    try:
        assert api.expect(503, "/fit", LARGE, target="y")["code"] == "store_unavailable"
    finally:
        postgres.control("start")
    assert api.fit(LARGE, target="y")


def test_jobs_are_followed_and_cancelled_from_the_other_and_fail_with_their_server(replicas):
    one, other = (replica.api for replica in replicas)
    job = one.begin("/fit", **endless_fit())
    eventually(lambda: other.get(job).json()["progress"])
    other.delete(job)
    model = other.ended(one.begin("/fit", LARGE, target="y"))["result"]
    assert one.get(job).json()["status"] == "cancelled"
    assert other.ended(one.begin("/predict", ROW, model_id=model["model_id"]))["result"] == other.predict(model, ROW)
    job = one.begin("/fit", **endless_fit())
    replicas[0].process.kill()
    assert other.ended(job)["error"]["code"] == "interrupted"
