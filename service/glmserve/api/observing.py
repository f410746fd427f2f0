"""An ID, a log line and metrics for each request. Only the route's pattern is recorded, never a path, query or body."""

import logging
import re
import secrets
import time

import orjson
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glmserve.store.interface import now

ID_HEADER = "x-request-id"
_PLAIN_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)
_log = logging.getLogger("glmserve.requests")


class Observing:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._answered = Counter("glmserve_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "glmserve_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=_BUCKETS
        )
        self._open = Gauge("glmserve_requests_in_progress", "Requests not yet answered.", registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given, started, status = Headers(scope=scope).get(ID_HEADER, ""), time.perf_counter(), 500
        request_id = scope[ID_HEADER] = given if _PLAIN_ID.fullmatch(given) else secrets.token_hex(8)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (ID_HEADER.encode(), request_id.encode())]
            await send(message)

        try:
            with self._open.track_inprogress():
                return await self._app(scope, receive, send_with_id)
        finally:
            seconds = time.perf_counter() - started
            route = f"{scope['method']} {scope['route'].path}" if "route" in scope else "other"
            self._answered.labels(route, status).inc()
            self._seconds.labels(route).observe(seconds)
            line = {"time": now(), "request_id": request_id, "route": route, "status": status}
            _log.info(orjson.dumps(line | {"seconds": round(seconds, 4)}).decode())
