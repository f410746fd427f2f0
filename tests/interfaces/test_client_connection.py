"""The client behind a proxy: slow answers, a path prefix, and HTTPS."""

import shutil
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from glmserve import Client, GlmserveError

ROWS = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}


@contextmanager
def front(answer, tls=None):
    """Serves what `answer(method, path, headers, body)` gives, and yields its address and the paths asked for."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            paths.append(self.path)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            response = answer(self.command, self.path, dict(self.headers), body)
            with suppress(OSError):
                self.send_response_only(response.status_code)
                for name in {"content-type", "location"} & set(response.headers):
                    self.send_header(name, response.headers[name])
                self.end_headers()
                self.wfile.write(response.content)

        do_GET = do_POST = do_PUT = do_DELETE = respond  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", paths
        finally:
            server.shutdown()


def forwarding(api, prefix=""):
    def answer(method, path, headers, body):
        return api.request(method, path.removeprefix(prefix), headers=headers, content=body)

    return answer


def slow(*_):
    time.sleep(0.5)
    return httpx.Response(500)


def out_of_time(*_):
    problem = {"code": "timed_out", "detail": "", "status": 503}
    return httpx.Response(503, json=problem, headers={"content-type": "application/problem+json"})


@pytest.mark.parametrize("answer", [slow, out_of_time, lambda *_: httpx.Response(504)])
def test_work_that_runs_out_of_time_is_sent_once(answer):
    with front(answer) as (url, paths), Client(url, timeout=0.2) as client:
        for call in (lambda: client.fit(ROWS, "y ~ x"), lambda: client.report("live")):
            with pytest.raises(GlmserveError, match=r"^timed_out"):
                call()
        assert paths == ["/fit", "/models/live/report"]


def test_one_slow_answer_about_a_job_does_not_cost_the_job(api):
    def answer(method, *request):
        return httpx.Response(504) if len(paths) == 2 else forwarding(api)(method, *request)

    with front(answer) as (url, paths), Client(url) as client:
        assert client.fit(ROWS, "y ~ x", progress=lambda _: None).estimates


@pytest.mark.parametrize("ending", ["/glm", "/glm/"])
def test_every_call_keeps_to_a_path_prefix(api, ending):
    with front(forwarding(api, "/glm")) as (url, paths), Client(url + ending) as client:
        model = client.fit(ROWS, "y ~ x", progress=lambda _: None)
        assert len(client.predict(model, ROWS, progress=lambda _: None)) == 4
        assert model.id in [item["model_id"] for item in client.models()]
        client.delete(model)
    assert all(path.startswith("/glm/") and "//" not in path for path in paths)
    assert sum(path.endswith("/result") for path in paths) == 2


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_a_private_authority_is_trusted_only_when_given(api, tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out ca -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    with front(forwarding(api), tls) as (url, _):
        for authority in (tmp_path / "ca", str(tmp_path / "ca"), ssl.create_default_context(cafile=tmp_path / "ca")):
            with Client(url, verify=authority) as client:
                assert client.fit(ROWS, "y ~ x").estimates
        with Client(url) as client, pytest.raises(GlmserveError, match="`verify`"):
            client.aliases()
