"""Two replicas: keys hold on both, and scoring and jobs outlast a database that is away."""

import time

import pytest

import postgres as postgresql
from harness import Server, eventually

SMALL = {"x": [1, 2, 3, 4], "y": [2, 4, 6, 9]}
OUTAGE_SECONDS = 6


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    if not postgresql.programs():
        pytest.skip("PostgreSQL is not installed")
    with postgresql.running() as database:
        settings = {
            "store": database.new_database(),
            "store_seconds": 1,
            "outage_seconds": OUTAGE_SECONDS,
            "workers": 2,
        }
        folder = tmp_path_factory.mktemp("shared")
        first, second = Server(folder, **settings), Server(folder, **settings)
        with first, second:
            yield database, first, second


def bearer(api):
    made = api.post("/keys", json={"name": "till", "scope": "predict"}).json()
    return made["key_id"], {"Authorization": f"Bearer {made['key']}"}


def test_a_key_holds_and_is_revoked_on_another_replica_within_a_second(replicas):
    _, first, second = replicas
    assert second.api.get("/models", headers=bearer(second.api)[1]).status_code == 403
    key_id, headers = bearer(first.api)
    time.sleep(0.02)
    assert second.api.get("/models", headers=headers).status_code == 403
    first.api.delete(f"/keys/{key_id}")
    time.sleep(1)
    assert second.api.get("/models", headers=headers).status_code == 401


def test_a_cached_model_scores_through_a_frozen_database_for_the_stated_time(replicas):
    database, first, _ = replicas
    api, (_, headers) = first.api, bearer(first.api)
    api.put("/aliases/live", json={"model_id": api.fit(SMALL, target="y")["model_id"]})

    def statuses():
        return {api.send_data("/predict", rows, headers, model_id="live").status_code for rows in (SMALL, b"x\n1\n")}

    assert statuses() == {200}
    confirmed = time.monotonic()
    with database.frozen():
        while time.monotonic() < confirmed + OUTAGE_SECONDS / 2:
            assert statuses() == {200}
        assert [api.get(route).status_code for route in ("/ready", "/models", "/health", "/metrics")] == [
            503,
            503,
            200,
            200,
        ]
        eventually(lambda: statuses() == {503})
    eventually(lambda: statuses() == {200} and api.get("/ready").status_code == 200)


def test_jobs_that_end_in_an_outage_are_recorded_after_it(replicas):
    database, first, second = replicas
    api = first.api
    model, workers = api.fit(SMALL, target="y"), first.workers()[:2]
    for worker in workers:
        worker.suspend()
    calls = [
        ("/fit", {"target": "y"}),
        ("/fit", {"target": "absent"}),
        ("/datasets", {}),
        ("/predict", {"model_id": model["model_id"]}),
    ]
    jobs = [api.begin(route, SMALL, **fields) for route, fields in calls]
    database.control("stop")
    for worker in workers:
        worker.resume()
    time.sleep(2)
    database.control("start")
    eventually(lambda: second.api.get("/ready").status_code == 200)
    fitted, failed, uploaded, scored = map(second.api.ended, jobs)
    assert (fitted["result"]["fits"], failed["error"]["code"]) == (model["fits"], "unknown_column")
    assert (uploaded["result"]["n_rows"], len(scored["result"]["predictions"]["y"]["mean"])) == (4, 4)
