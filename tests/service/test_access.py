"""Keys, web pages, and what reaches the log."""

import json
import stat

import pytest

from glmserve.api.access import OPEN_PATHS, api_key
from glmserve.core.errors import RefusalError
from glmserve.settings import Settings
from harness import Server

SMALL = {"secret_column": [1, 2, 3, 4], "y": [1, 3, 2, 5]}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "[::1"},
        {"Origin": "http://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_without_a_key_a_web_page_is_refused(api, headers):
    reply = api.send_data("/fit", SMALL, headers, target="y")
    assert (reply.status_code, reply.json()["code"]) == (401, "unauthorized")


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_the_servers_own_pages_are_let_in(api, host):
    assert api.get("/models", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_another_address_gets_a_private_key_that_lasts(tmp_path):
    settings = Settings(host="0.0.0.0", data_dir=tmp_path / "data")
    key = api_key(settings)
    (file,) = settings.data_dir.iterdir()
    assert len(key) > 40
    assert key == api_key(settings) == file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_text("\n")
    with pytest.raises(RefusalError, match="is empty"):
        api_key(settings)


def test_a_key_is_trimmed_and_cannot_be_blank(monkeypatch):
    assert api_key(Settings(api_key="abc\n")) == "abc"
    monkeypatch.setenv("GLMSERVE_API_KEY", "")
    with pytest.raises(ValueError, match="blank"):
        Settings()


def test_a_key_guards_every_route_and_stays_out_of_the_log(tmp_path, capfd):
    with Server(tmp_path, workers=1, api_key="open-sesame") as server:
        api = server.api
        for path, methods in api.get("/openapi.json").json()["paths"].items():
            for method in methods if path not in OPEN_PATHS else ():
                for offered in (b"x", b"Bearer", b"Bearer open", b"Basic open-sesame", b"Bearer \xff"):
                    assert api.request(method, path, headers={"Authorization": offered}).status_code == 401
        api.headers.update({"Authorization": "Bearer open-sesame", "Host": "models.example"})
        reply = api.send_data("/fit?formula=y~secret_column", SMALL, {"X-Request-ID": "nightly-7"})
        assert (reply.status_code, reply.headers["x-request-id"]) == (201, "nightly-7")
        assert api.get("/models/secret_name", headers={"X-Request-ID": "a b"}).headers["x-request-id"] != "a b"
        assert 'glmserve_requests_total{route="POST /fit",status="201"} 1.0' in api.get("/metrics").text
    log = "".join(capfd.readouterr())
    (line,) = (json.loads(line) for line in log.splitlines() if "nightly-7" in line)
    assert (line["route"], line["status"]) == ("POST /fit", 201)
    assert "secret" not in log
    assert "sesame" not in log
