"""uvicorn's HTTP protocol, with deadlines, bounds on headers and connections, and a way to decline an upgrade."""

import asyncio
import heapq
import socket
import ssl
import sys
import time
from collections import defaultdict
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Literal

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from glmserve.api.problems import MEDIA_TYPE, problem
from glmserve.settings import Settings
from glmserve.tables.writing import to_json

KEEP_ALIVE_SECONDS = 75
_SWEEP_SECONDS = 0.25
_MOST_PIPELINED = 256
# Closing TLS takes as long as the client does to read the rest, which `idle_seconds` bounds.
_NEVER = 10.0**7
# Files for the store, the workers' pipes and the libraries. Each connection may need a second one for its body.
_OTHER_FILES = 128

# What a connection is waiting for: its client's headers, body or next request, or the server's reply.
Phase = Literal["headers", "body", "next request", "reply"]


def _most_open_files() -> float:
    """The soft limit is raised as far as it may be, since 1,024 is a default from the days of select()."""
    try:
        import resource
    except ImportError:  # Windows has no such limit
        return float("inf")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (2**16 if hard == resource.RLIM_INFINITY else hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _unacknowledged(descriptor: int) -> int | None:
    """The bytes that Linux still holds for a client. They fall as it reads, long before there is room for more."""
    if sys.platform != "linux":
        return None
    import fcntl
    import termios

    try:
        return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:
        return None


class Connections:
    """All the open connections. One timer looks at their deadlines, which costs a request nothing."""

    def __init__(self, settings: Settings, tls: ssl.SSLContext | None) -> None:
        self.settings, self.tls = settings, tls
        self.most = int(min(settings.max_connections, max((_most_open_files() - _OTHER_FILES) // 2, 8)))
        self.open: set[Connection] = set()
        self._timer: asyncio.TimerHandle | None = None

    def protocol(self, **options: Any) -> asyncio.Protocol:
        connection = Connection(self, **options)
        return connection if self.tls is None else _BeforeHandshake(connection)

    def admit(self, connection: "Connection") -> bool:
        if len(self.open) >= self.most:
            self._make_room()
        if has_room := len(self.open) < self.most:
            self.open.add(connection)
            self._timer = self._timer or connection.loop.call_later(_SWEEP_SECONDS, self._sweep)
        return has_room

    def _make_room(self) -> None:
        """Close the longest-waiting of the commonest kind, so that a flood of silent connections displaces itself."""
        waiting: dict[Phase, list[Connection]] = defaultdict(list)
        for connection in self.open:
            if connection.phase != "reply":
                waiting[connection.phase].append(connection)
        commonest = max(waiting.values(), key=len, default=[])
        for connection in heapq.nsmallest(len(commonest) // 16 + 1, commonest, key=lambda own: own.since):
            connection.drop()

    def _sweep(self) -> None:
        now = time.monotonic()
        for connection in list(self.open):
            connection.check_deadline(now)
        self._timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep) if self.open else None


class _BeforeHandshake(asyncio.Protocol):
    """A listener's own TLS shows a connection only after its handshake, so silent ones would escape the bound."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        try:
            self._connection.begin_handshake(transport.get_extra_info("socket"))
        finally:
            transport.abort()


class Connection(HttpToolsProtocol):
    def __init__(self, everyone: Connections, **options: Any) -> None:
        super().__init__(**options)
        self._everyone, self._settings = everyone, everyone.settings
        self.phase: Phase = "headers"
        self.since = time.monotonic()
        self._n_header_bytes = self._n_unsent = 0
        self._last_sent = self.since

    def begin_handshake(self, accepted: socket.socket) -> None:
        """On a copy of the socket, which lives on once the listener's own is closed."""

        def after(handshake: asyncio.Task[Any]) -> None:
            if handshake.cancelled() or handshake.exception():
                self._everyone.open.discard(self)
                copy.close()

        copy = accepted.dup()
        self._handshake = self.loop.create_task(
            self.loop.connect_accepted_socket(lambda: self, copy, ssl=self._everyone.tls, ssl_shutdown_timeout=_NEVER)
        )
        self._handshake.add_done_callback(after)
        if not self._everyone.admit(self):
            self.drop()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._descriptor = transport.get_extra_info("socket").fileno()
        if self not in self._everyone.open and not self._everyone.admit(self):
            self._refuse(503, "busy", "Too many connections are waiting for replies. Try again shortly.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._everyone.open.discard(self)
        if self.transport is not None:
            super().connection_lost(exc)

    def drop(self) -> None:
        self._everyone.open.discard(self)
        if self.transport is None:
            self._handshake.cancel()
        else:
            self.transport.abort()

    def check_deadline(self, now: float) -> None:
        settings = self._settings
        n_unsent = 0 if self.transport is None else self.transport.get_write_buffer_size()
        if self.transport is not None and (n_unsent or self.flow.write_paused or self.transport.is_closing()):
            in_kernel = _unacknowledged(self._descriptor)
            n_unsent += in_kernel or 0
            if self.transport.is_closing() and in_kernel == n_unsent == 0:  # it would wait for the client to close TLS
                self.drop()
        if not n_unsent or n_unsent != self._n_unsent:
            self._n_unsent, self._last_sent = n_unsent, now
        if n_unsent or (self.phase == "body" and self.flow.read_paused):  # it is not the client's turn to speak
            self.since = now
        allowed = {
            "headers": settings.header_seconds,
            "body": settings.idle_seconds,
            "next request": KEEP_ALIVE_SECONDS,
        }
        if now - self._last_sent > settings.idle_seconds or now - self.since > allowed.get(self.phase, float("inf")):
            self.drop()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if self.phase in ("body", "next request"):
            self.phase, self.since = "body" if self.phase == "body" else "headers", time.monotonic()
        self._n_header_bytes += len(data)  # until some of it turns out to be a body
        while data:
            data = self._parsed(data)
        if self._n_header_bytes > self._settings.max_header_size:
            self._refuse_headers()
        elif len(self.pipeline) > _MOST_PIPELINED:
            self.drop()

    def _parsed(self, data: bytes) -> bytes:
        """Returns what has to be parsed afresh."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if self.parser.get_method() != b"CONNECT":
                return self._without_upgrade() + data[upgrade.args[0] :]
            self._refuse(400, "invalid_request", "This server is no proxy.")
        except httptools.HttpParserError:
            self._refuse(400, "invalid_request", "This is not a valid HTTP/1.1 request.")
        return b""

    def _without_upgrade(self) -> bytes:
        """The parser skips the body of a request that offers HTTP/2, as Java's do. So the offer is taken out."""
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        self.parser = httptools.HttpRequestParser(self)
        lines = (b"%s: %s" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([start, *lines, b"", b""])

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        is_large = self._n_header_bytes > (most := self._settings.max_header_size)
        if is_large and len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers) > most:
            self._refuse_headers()
            raise ValueError  # this stops the parser
        self.phase, self.since, self._n_header_bytes = "body", time.monotonic(), 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._n_header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self.phase = "next request" if self.cycle.response_complete else "reply"
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.phase == "reply" and not self.pipeline:
            self.phase, self.since = "next request", time.monotonic()
        super().on_response_complete()

    def _refuse_headers(self) -> None:
        most = self._settings.max_header_size.human_readable()
        self._refuse(431, "too_large", f"The address and headers are over the `max_header_size`, {most}. Use the body.")

    def _refuse(self, status: int, code: str, detail: str) -> None:
        if not self.transport.is_closing():
            if self.cycle is None or self.cycle.response_complete or not self.cycle.response_started:
                self.transport.write(_raw_problem(status, code, detail))
            self.transport.close()


def _raw_problem(status: int, code: str, detail: str) -> bytes:
    body = to_json(problem(status, code, detail))
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: {MEDIA_TYPE}\r\n"
    return f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body
