"""A thin keep-alive HTTP client. Requests are encoded beforehand, so that timings hold little of the client."""

import time
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any, BinaryIO
from urllib.parse import urlencode

import orjson
import polars as pl

from benchmarks import timing
from benchmarks.data import to_arrow
from benchmarks.workloads import TARGET

Json = dict[str, Any]

HOST = "127.0.0.1"
ARROW = "application/vnd.apache.arrow.file"
# Shorter than a server's usual keep-alive timeout, so that no request meets a closed connection.
MAX_IDLE_SECONDS = 2.0


class ServerError(Exception):
    pass


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes | BinaryIO | None = None
    content_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()


def json_request(path: str, fields: Json) -> Request:
    return Request("POST", path, orjson.dumps(fields))


def raw_request(path: str, fields: Json, file: bytes, content_type: str) -> Request:
    return Request("POST", f"{path}?{urlencode(_as_text(fields))}", file, content_type)


def multipart_request(path: str, fields: Json, file: bytes, content_type: str) -> Request:
    boundary = "7d1c5a0e9b3f4e62a8c4d0f1b6e39a57"
    opening = f"--{boundary}\r\nContent-Disposition: form-data; name="
    head = "".join(f'{opening}"{name}"\r\n\r\n{text}\r\n' for name, text in _as_text(fields).items())
    head += f'{opening}"data"; filename="data"\r\nContent-Type: {content_type}\r\n\r\n'
    body = b"".join([head.encode(), file, f"\r\n--{boundary}--\r\n".encode()])
    return Request("POST", path, body, f"multipart/form-data; boundary={boundary}")


def _as_text(fields: Json) -> dict[str, str]:
    return {name: value if isinstance(value, str) else orjson.dumps(value).decode() for name, value in fields.items()}


def deviance_of(reply: Json) -> float:
    return float(reply["fits"][TARGET]["statistics"]["deviance"])


class Client:
    def __init__(self, port: int) -> None:
        self.port = port
        self._connection = HTTPConnection(HOST, port, timeout=600, blocksize=2**20)
        self._last_used = time.monotonic()
        self._created: list[str] = []

    def exchange(self, request: Request) -> tuple[int, bytes]:
        if time.monotonic() - self._last_used > MAX_IDLE_SECONDS:
            self._connection.close()
        headers = {"Content-Type": request.content_type, **dict(request.headers)}
        try:
            self._connection.request(request.method, request.path, request.body, headers)
            response = self._connection.getresponse()
            body = response.read()
        except OSError as error:
            self._connection.close()
            raise ServerError(f"{request.method} {request.path[:60]} failed: {error!r}") from error
        self._last_used = time.monotonic()
        return response.status, body

    def succeed(self, request: Request) -> tuple[int, bytes]:
        status, body = self.exchange(request)
        if status >= 300:
            detail = body.decode(errors="replace")[:500]
            raise ServerError(f"{request.method} {request.path[:60]} answered {status}: {detail}")
        return status, body

    def send(self, request: Request) -> Json:
        status, body = self.succeed(request)
        reply: Json = orjson.loads(body) if body else {}
        if status == 201:
            is_model = "model_id" in reply
            self._created.append(f"/models/{reply['model_id']}" if is_model else f"/datasets/{reply['dataset_id']}")
        return reply

    def best(self, request: Request) -> timing.Timed[Json]:
        return timing.best(lambda: self.send(request))

    def upload(self, frame: pl.DataFrame) -> str:
        return str(self.send(Request("POST", "/datasets", to_arrow(frame), ARROW))["dataset_id"])

    def forget_models(self) -> None:
        """For models that were deleted some other way."""
        self._created = [path for path in self._created if not path.startswith("/models")]

    def delete_created(self) -> None:
        """Newest first, so that models go before the datasets they use."""
        while self._created:
            self.send(Request("DELETE", self._created.pop()))
