"""Slow, silent and greedy connections are closed, and the others are served meanwhile."""

import resource
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from harness import Server, eventually

SMALL = {"x": [1, 2, 3], "y": [2, 4, 6]}
POST = b"POST /datasets HTTP/1.1\r\nHost: localhost\r\n"
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store"), workers=1, header_seconds=0.5, idle_seconds=1) as server:
        yield server


def connected(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def until_closed(connection):
    received = b""
    with suppress(ConnectionError):
        while piece := connection.recv(2**20):
            received += piece
    return received


def test_a_connection_that_stops_short_is_closed(strict):
    starts = [
        b"",
        POST,
        HEALTH + b"\r\n",
        POST + b"Content-Length: 9\r\n\r\nx,",
        POST + b"Content-Length: 900000\r\n\r\n" + b"1" * 500_000,
        POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n",
        b"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nx",
    ]
    with ExitStack() as stack:
        connections = [stack.enter_context(connected(strict)) for _ in starts]
        connections[2].sendall(HEALTH)
        assert b"200 OK" in connections[2].recv(4096)
        for connection, start in zip(connections, starts, strict=True):
            connection.sendall(start.removeprefix(HEALTH))
        assert all(b" 50" not in until_closed(connection)[:12] for connection in connections)
    eventually(lambda: "glmserve_requests_in_progress 1.0" in strict.api.get("/metrics").text)


def test_headers_that_trickle_are_cut_off_but_a_body_that_does_is_not(strict):
    with connected(strict) as headers, connected(strict) as body:
        rows = b"x\n" + b"1\n" * 8
        headers.sendall(POST + b"X-Slow: ")
        body.sendall(POST + b"Content-Length: %d\r\n\r\n" % len(rows))
        body.settimeout(0.1)
        for byte in rows[:-1]:
            with suppress(ConnectionError):
                headers.sendall(b"a")
            body.sendall(bytes([byte]))
            with pytest.raises(TimeoutError):
                body.recv(1)
        body.settimeout(30)
        body.sendall(rows[-1:])
        assert (until_closed(headers), body.recv(12)) == (b"", b"HTTP/1.1 201")


def test_a_client_that_takes_no_reply_is_dropped(strict):
    model = strict.api.fit(SMALL, target="y")
    rows = b"x\n" + b"0.1234567\n" * 1_000_000
    query = f"/predict?model_id={model['model_id']}&interval=confidence".encode()
    with connected(strict) as connection:
        connection.sendall(b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (query, len(rows), rows))
        connection.recv(1)
        eventually(lambda: not is_open(strict, connection))


def test_a_slow_but_steady_reader_gets_everything(strict):
    model = strict.api.fit(SMALL, target="y")
    fields = {"model_id": model["model_id"], "interval": "confidence"}
    with strict.api.stream("POST", "/predict", params=fields, content=b"x\n" + b"0.1234567\n" * 200_000) as reply:
        for index, _ in enumerate(reply.iter_raw(2**15)):
            time.sleep(0.1 * (index < 25))
        assert reply.num_bytes_downloaded == int(reply.headers["content-length"]) > 10**7


def test_replies_that_are_not_taken_do_not_pile_up_in_memory(server):
    model, own = server.api.fit(SMALL, target="y"), psutil.Process(server.process.pid)
    rows, before = b"x\n" + b"0.1234567\n" * 500_000, own.memory_info().rss
    query = f"/predict?model_id={model['model_id']}&interval=confidence".encode()
    with ExitStack() as stack:
        for _ in range(16):
            connection = stack.enter_context(connected(server))
            connection.sendall(b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (query, len(rows), rows))
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert own.memory_info().rss - before < 2**28


def is_open(server, connection):
    own = psutil.Process(server.process.pid).net_connections()
    return any(item.raddr and item.raddr.port == connection.getsockname()[1] for item in own)


@pytest.mark.parametrize(
    "message",
    [
        POST + b"X-Long: " + b"a" * 70_000 + b"\r\n\r\n",
        POST + b"X-Endless: " + b"a" * 2**22,
        b"GET /" + b"a" * 2**20,
        POST + b"a: b\r\n" * 50_000,
        POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\nX-Trailer: " + b"a" * 2**22,
    ],
    ids=["whole", "endless", "address", "many", "trailer"],
)
def test_long_headers_are_refused(strict, message):
    with connected(strict) as connection:
        with suppress(ConnectionError):
            connection.sendall(message)
        assert until_closed(connection)[:12] in (b"HTTP/1.1 431", b"" if len(message) > 2**18 else None)
    assert strict.api.get("/health", headers={"X-Long": "a" * 60_000}).status_code == 200


def test_requests_may_be_pipelined_but_not_without_end(strict):
    for count, answered in ((20, range(21, 22)), (5000, range(2000))):
        with connected(strict) as connection:
            with suppress(ConnectionError):
                connection.sendall(HEALTH * count + HEALTH.replace(b"Host", b"Connection: close\r\nHost"))
            assert until_closed(connection).count(b"200 OK") in answered


@pytest.mark.parametrize("with_tls", [False, True], ids=["plain", "tls"])
@pytest.mark.slow
def test_a_flood_of_silent_connections_displaces_only_itself(tmp_path, with_tls):
    files = {name: tmp_path / f"{name}.pem" for name in ("tls_certificate", "tls_key") if with_tls}
    if with_tls:
        if not shutil.which("openssl"):
            pytest.skip("it needs openssl")
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            [*command.split(), "-out", files["tls_certificate"], "-keyout", files["tls_key"]],
            check=True,
            capture_output=True,
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    launcher = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh"]
    with (
        Server(tmp_path / "store", launcher=launcher, workers=1, header_seconds=60, **files) as server,
        ExitStack() as flood,
    ):
        kept = server.api.get("/health").extensions["network_stream"]
        first, *_ = [flood.enter_context(connected(server)) for _ in range(1100)]
        assert until_closed(first) == b""
        large = server.api.send_data("/fit", b"x,y\n" + b"1,2\n2,4\n" * 50_000, target="y")
        assert (large.status_code, large.extensions["network_stream"]) == (201, kept)
        assert server.api.get("/ready", headers={"Connection": "close"}).status_code == 200
        assert server.api.predict(large.json(), SMALL)["predictions"]["y"]["mean"] == pytest.approx(SMALL["y"])
