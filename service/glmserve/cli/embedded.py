"""A transport for the client that runs the server's tasks in this process."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import httpx
import numpy as np

from glmserve.api import tasks
from glmserve.api.payload import Payload
from glmserve.client import GlmserveError
from glmserve.client.sending import Body
from glmserve.core import progress
from glmserve.core.errors import as_refusal
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.workflows.context import Context

_TASKS = {
    "fit": tasks.fit_model,
    "predict": tasks.score_rows,
    "diagnostics": tasks.diagnose_model,
    "compare": tasks.compare_models,
    "effects": tasks.average_effects,
    "test": tasks.judge_hypotheses,
    "models": tasks.import_model,
    "report": tasks.report_model,
    "export": tasks.export_model,
}


class Embedded(httpx.BaseTransport):
    def __init__(self, settings: Settings) -> None:
        self._store = Database(settings)
        self._context = Context(self._store, settings, self._store.folder.scratch / "command")

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        *subject, route = map(unquote, request.url.raw_path.decode().partition("?")[0].split("/"))
        file = getattr(getattr(request.stream, "_stream", None), "source", None)  # a file is read where it lies
        headers, query = request.headers, request.url.params.multi_items()
        body = file if isinstance(file, Path) else request.read()
        payload = Payload(headers.get("content-type", ""), headers.get("accept", ""), query, body, subject[-1])
        listener: Callable[[float], None] = request.extensions.get("progress") or (lambda share: None)
        try:
            with progress.heard_by(listener), np.errstate(all="ignore"):
                reply = self._context.run(partial(_TASKS[route], payload))
        except Exception as error:
            if (refusal := as_refusal(error)) is None:
                raise
            raise GlmserveError({"code": refusal.code, "detail": refusal.detail, **refusal.extras}) from None
        content = Body(reply.content) if isinstance(reply.content, Path) else reply.content  # it goes with the scratch
        return httpx.Response(reply.status_code, headers=dict(reply.headers or {}), content=content)

    def close(self) -> None:
        self._store.close()
