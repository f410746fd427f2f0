"""Named keys and their scopes, web pages, a path prefix, and what the log and the metrics say of each caller."""

import json
import re
import subprocess
import sys

import pytest

from glmserve import Client
from glmserve.api.access import OPEN_PATHS
from harness import Api, Server, endless_fit, eventually

SMALL = {"x": [1, 2, 3, 4], "y": [2, 4, 6, 9]}
PAGE = "https://app.example"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    launcher = ["sh", "-c", 'exec "$@" 2> "$0"', str(folder / "log")]
    settings = {"api_key": "root", "root_path": "glm/", "allowed_origins": f"{PAGE}/", "workers": 1, "max_queue": 4}
    with Server(folder / "store", launcher=launcher, **settings) as server:
        server.api.headers["Authorization"], server.folder = "Bearer root", folder
        server.api.put("/aliases/live", json={"model_id": server.api.fit(SMALL, target="y")["model_id"]})
        yield server


def holder(server, name, scope):
    made = server.api.post("/keys", json={"name": name, "scope": scope}).json()
    return made, Api(base_url=server.url, headers={"Authorization": f"Bearer {made['key']}"}, trust_env=False)


@pytest.mark.parametrize("scope", ["predict", "write", "admin"])
def test_a_key_reaches_just_the_routes_of_its_scope(guarded, scope):
    _, api = holder(guarded, scope, scope)
    for path, methods in api.get("/openapi.json").json()["paths"].items():
        is_scoring = path in (*OPEN_PATHS, "/predict") or path.startswith("/jobs/")
        may = {"predict": is_scoring, "write": not path.startswith("/keys"), "admin": True}[scope]
        for method in methods:
            for prefix in ("", "/glm"):
                status = api.request(method, prefix + path).status_code
                assert (status == 403) != may and status != 401, (method, path)


def test_a_scoring_key_follows_only_its_own_jobs(guarded):
    (_, one), (_, other) = holder(guarded, "one", "predict"), holder(guarded, "other", "predict")
    job = one.begin("/predict", SMALL, {"Accept": "text/csv"}, model_id="live")
    assert one.get(one.ended(job)["result"]["url"]).text.startswith('"y.mean"')
    assert guarded.api.get("/jobs").json()["items"][0]["key"] == "one"
    for address in (job, guarded.api.begin("/fit", SMALL, target="y")):
        assert {
            other.get(address).status_code,
            other.get(f"{address}/result").status_code,
            other.delete(address).status_code,
        } == {403}


def test_a_scoring_key_cannot_read_a_dataset(guarded):
    _, api = holder(guarded, "reader", "predict")
    fields = {"model_id": "live", "dataset_id": guarded.api.upload(SMALL)["dataset_id"]}
    asked = [{}, {"keep": "y"}, {"where": "y > 3"}, {"include": "basis"}]
    assert [api.send_data("/predict", **fields, **more).status_code for more in asked] == [200, 403, 403, 403]


def test_one_key_cannot_fill_the_queue(guarded):
    _, greedy = holder(guarded, "greedy", "write")
    jobs = [greedy.begin("/fit", **endless_fit()) for _ in range(3)]
    assert "this key's" in greedy.send_data("/fit", SMALL, target="y").json()["detail"]
    other = guarded.api.begin("/fit", SMALL, target="y")
    for job in jobs:
        greedy.delete(job)
    assert guarded.api.ended(other)["status"] == "succeeded"


def test_a_key_is_shown_once_logged_by_name_and_revoked_at_once(guarded):
    made, api = holder(guarded, "till 7", "write")
    assert {**made, "key": None} in [own | {"key": None} for own in guarded.api.get("/keys").json()["items"]]
    model_id = api.predict({"model_id": "live"}, SMALL)["model_id"]
    api.predict({"model_id": "live"}, b"x\n1\n")
    fitted = api.fit(SMALL, target="y")["model_id"]
    assert guarded.api.delete(f"/keys/{made['key_id']}").status_code == 204
    assert api.get("/models").status_code == 401
    lines = [json.loads(line) for line in (guarded.folder / "log").read_text().splitlines() if "till 7" in line]
    assert [(line.get("alias"), line["model_id"]) for line in lines] == [("live", model_id)] * 2 + [(None, fitted)]
    for file in filter(lambda path: path.is_file(), guarded.folder.rglob("*")):
        assert made["key"].encode() not in file.read_bytes()


def test_two_callers_may_choose_one_idempotency_key(guarded):
    apis = [holder(guarded, name, "write")[1] for name in ("north", "south")]
    replies = [
        api.send_data("/fit", SMALL, {"Idempotency-Key": "1"}, target=y) for api, y in zip(apis, "xy", strict=True)
    ]
    assert [reply.status_code for reply in replies] == [201, 201]


def test_the_command_manages_keys_in_the_store_and_over_http(guarded, monkeypatch):
    monkeypatch.setenv("GLMSERVE_API_KEY", "root")
    for place in (["--data-dir", str(guarded.folder / "store")], ["--url", f"{guarded.url}/glm"]):

        def keys(*words, place=place):
            return subprocess.check_output([sys.executable, "-m", "glmserve", "keys", *words, *place], text=True)

        headers = {"Authorization": f"Bearer {keys('create', 'by command', '--scope', 'write').strip()}"}
        eventually(lambda own=headers: guarded.api.get("/models", headers=own).status_code == 200)
        keys("revoke", next(line.split()[0] for line in keys("list").splitlines() if line.endswith("by command")))
        eventually(lambda own=headers: guarded.api.get("/models", headers=own).status_code == 401)


def test_each_alias_has_its_metrics(guarded):
    api = guarded.api
    api.put("/aliases/counted", json={"model_id": "live"})
    api.predict({"model_id": "counted"}, {"x": [1, None]})
    api.predict({"model_id": "counted"}, b"x\n1\nNA\nNA\n")
    api.ended(api.begin("/predict", SMALL, model_id="counted"))
    api.refusal("/predict", {"z": [1]}, model_id="counted")
    api.send_data("/predict", SMALL, model_id="unknown")

    def figures():
        return dict(re.findall(r'glmserve_alias_(\w+)_total{alias="counted"} (\d+)', api.get("/metrics").text))

    eventually(lambda: figures() == {"requests": "4", "rows": "9", "unanswered_rows": "3"})
    text = api.get("/metrics").text
    assert "unknown" not in text
    assert float(re.search(r"\nglmserve_store_bytes (\S+)", text)[1]) > 10_000


def test_links_carry_the_prefix(guarded):
    api = guarded.api
    for prefix in ("", "/glm"):
        assert api.send_data(f"{prefix}/fit", SMALL, target="y").headers["location"].startswith("/glm/models/")
        for page in (prefix or "/", f"{prefix}/docs"):
            addresses = re.findall(r'(?:src|href)="(/[^"]+)"', api.get(page).text)
            assert len(addresses) == 3
            assert all(address.startswith("/glm/") and api.get(address).status_code == 200 for address in addresses)
    assert api.get("/glm/openapi.json").json()["servers"] == [{"url": "/glm"}]
    with Client(f"{guarded.url}/glm", "root") as client:
        assert client.predict("live", SMALL, progress=lambda share: None).mean.shape == (4,)


def test_only_the_listed_pages_may_read_replies_and_refusals(guarded):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    with Api(base_url=guarded.url, trust_env=False) as browser:
        for origin, allowed in ((PAGE, PAGE), ("https://other.example", None)):
            replies = [
                browser.options("/predict", headers={"Origin": origin, **asking}),
                browser.get("/models", headers={"Origin": origin}),
                guarded.api.get("/models/none", headers={"Origin": origin}),
            ]
            assert [reply.headers.get("access-control-allow-origin") for reply in replies] == [allowed] * 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--allowed-origins", "*"], "With no API key"),
        (["--allowed-origins", "app.example"], "a scheme and a host"),
        (["--tls-certificate", "absent.pem"], "PEM files"),
    ],
)
def test_a_setting_that_cannot_work_stops_the_start_plainly(tmp_path, flags, words):
    run = subprocess.run(
        [sys.executable, "-m", "glmserve", "serve", *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode and words in run.stderr and "Traceback" not in run.stderr
