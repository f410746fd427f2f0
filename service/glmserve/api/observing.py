"""An ID, a log line and metrics for each request. Only the route's pattern is recorded, never a query or a body."""

import asyncio
import logging
import re
import secrets
import time

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glmserve.api.logs import origin
from glmserve.api.problems import INTERRUPTED, problem_of, response_of
from glmserve.api.usage import Metrics, Usage
from glmserve.store.interface import is_model_id

ID_HEADER = "x-request-id"
_PLAIN_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_log = logging.getLogger("glmserve.requests")


class Observing:
    """It also answers for every exception, so that no traceback is logged with its text."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics, self._n_open = app, metrics, 0
        metrics.in_progress.set_function(lambda: self._n_open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given, started, status = Headers(scope=scope).get(ID_HEADER, ""), time.perf_counter(), 0
        request_id, fault = given if _PLAIN_ID.fullmatch(given) else secrets.token_hex(8), {}
        usage = scope["usage"] = Usage()

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (ID_HEADER.encode(), request_id.encode())]
            await send(message)

        self._n_open += 1
        try:
            return await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            await Response(status_code=499)(scope, receive, send_with_id)  # nobody reads it, but it is logged
        except asyncio.CancelledError:  # the time to drain has run out
            if not status:
                await response_of(INTERRUPTED)(scope, receive, send_with_id)
        except Exception as error:
            if (problem := problem_of(error))["status"] == 500:
                fault = {"fault": origin(error)}
            if not status:
                await response_of(problem)(scope, receive, send_with_id)
        finally:
            self._n_open -= 1
            seconds, metrics = time.perf_counter() - started, self._metrics
            route = f"{scope['method']} {scope['route'].path}" if "route" in scope and status != 405 else "other"
            metrics.answered(route, status or 499).inc()
            metrics.seconds(route).observe(seconds)
            if route == "POST /predict" and status != 202:  # a job is counted when it ends
                metrics.count_scoring(usage)
            elif usage.model_id is None and 0 < status < 300 and (name := scope.get("path_params", {}).get("model_id")):
                usage.model_id, usage.alias = (name, None) if is_model_id(name) else (None, name)
            line = {"request_id": request_id, "route": route, "status": status or 499, "seconds": round(seconds, 4)}
            _log.log(logging.ERROR if fault else logging.INFO, line | usage.logged | fault)
