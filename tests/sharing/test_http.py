"""HTTP as other clients speak it: offers of HTTP/2, encodings, weights, and fields in any order."""

import gzip
import json
import shutil
import socket
import subprocess
from http.client import HTTPResponse
from pathlib import Path

import httpx
import pytest

from harness import column

FIT = json.dumps({"formula": "y ~ x", "data": {"x": [1, 2, 3], "y": [2, 4, 6]}}).encode()
CSV = b"x,y\n1,2\n2,4\n3,6\n"
OFFER = b"POST /fit HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: %s\r\n"


@pytest.mark.parametrize("protocol", [b"h2c", b"websocket"])
@pytest.mark.parametrize("piece", [7, 10**6], ids=["in pieces", "at once"])
@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: %d\r\n\r\n%s" % (len(FIT), FIT),
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(FIT), FIT),
    ],
    ids=["length", "chunks"],
)
def test_an_offer_to_upgrade_is_declined_and_the_body_kept(server, protocol, piece, rest):
    message = OFFER % protocol + rest
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for start in range(0, len(message), piece):
                connection.sendall(message[start : start + piece])
            (reply := HTTPResponse(connection)).begin()
            assert column(json.load(reply))["x"] == pytest.approx(2)


@pytest.mark.skipif(not shutil.which("javac"), reason="it needs a JDK")
def test_a_java_program_fits_and_predicts(server):
    printed = subprocess.check_output(["java", Path(__file__).with_name("Caller.java"), server.url])
    assert json.loads(printed)["predictions"]["y"]["mean"] == pytest.approx([10])


def test_a_content_encoding_is_undone_or_refused(api):
    form = httpx.Request("POST", "http://x", data={"target": "y"}, files={"data": CSV})
    bodies = [
        ("/fit", FIT, "application/json"),
        ("/fit?target=y", CSV, ""),
        ("/fit", form.read(), form.headers["content-type"]),
    ]
    for index, (route, body, kind) in enumerate(bodies):
        headers = {"Content-Type": kind, "Content-Encoding": "gzip", "Idempotency-Key": f"gzip {index}"}
        model = api.post(route, content=gzip.compress(body), headers=headers).json()
        assert column(model)["x"] == pytest.approx(2)
    export = gzip.compress(api.get(f"/models/{model['model_id']}/export").content)
    assert api.post("/models", content=export, headers={"Content-Encoding": "gzip"}).status_code == 201
    assert "the body is not" in api.post("/fit", content=FIT, headers={"Content-Encoding": "gzip"}).json()["detail"]
    refused = api.post("/fit", content=FIT, headers={"Content-Encoding": "br"})
    assert (refused.status_code, refused.headers["accept-encoding"]) == (415, "gzip")


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("text/csv;q=0.2, */*", "application/json"),
        ("text/csv; charset=utf-8; q=0.9, application/json; q=0.5", "text/csv"),
        ("application/json;q=0, */*;q=0.1", "text/csv"),
        ("text/*", "text/csv"),
        ("*/*, text/csv", "text/csv"),
        ("application/vnd.apache.parquet, text/csv", "application/vnd.apache.parquet"),
        ("text/csv;q=0", "application/json"),
        ("text/html, image/gif, *; q=.2, */*; q=.2", "application/json"),
        ("application/json;q=0", "application/problem+json"),
    ],
)
def test_the_weights_of_accept_choose_the_format(api, accept, chosen):
    model = api.post("/fit", content=FIT).json()
    for rows in ({"x": [1]}, CSV):
        reply = api.send_data("/predict", rows, {"Accept": accept}, model_id=model["model_id"])
        assert reply.headers["content-type"].partition(";")[0] == chosen


def test_the_order_of_fields_makes_no_other_request(api):
    def fit(query):
        return api.post(f"/fit?{query}", content=CSV, headers={"Idempotency-Key": "any order"})

    assert fit("target=y&tags=a&tags=b").json() == fit("tags=a&target=y&tags=b").json()
    assert fit("target=y&tags=b&tags=a").status_code == 422
