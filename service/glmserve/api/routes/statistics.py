"""Fitting, predicting, checking and comparing."""

import numpy as np
from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from glmserve.api import tasks
from glmserve.api.decoding import decode
from glmserve.api.openapi import documented
from glmserve.api.payload import Payload, Reply
from glmserve.api.service import Service, as_response, service_of, wants_a_job
from glmserve.schemas.diagnostics import CompareRequest, Comparison, Diagnostics, DiagnosticsRequest
from glmserve.schemas.fit import FitRequest, Model
from glmserve.schemas.predict import Predictions, PredictRequest
from glmserve.tables.files import looks_like_json
from glmserve.workflows import predict

router = APIRouter(tags=["Statistics"])

# A prediction this small takes less time than the hop to a worker would.
_MOST_INLINE_BYTES, _MOST_INLINE_VALUES = 2**14, 20_000


@router.post("/fit", **documented("fit", Model, status=201, body=FitRequest, is_job=True))
async def fit_model(request: Request) -> Response:
    """Fit a model and store it."""
    return await service_of(request).answer(request, tasks.fit_model, may_defer=True)


@router.post("/predict", **documented("predict", Predictions, body=PredictRequest, files=tasks.FILE_TYPES, is_job=True))
async def score_rows(request: Request) -> Response:
    """Score rows with a stored model. `Accept` may ask for CSV, Arrow or Parquet."""
    service = service_of(request)
    payload = await service.payload(request)
    if not wants_a_job(request) and (reply := await _at_once(payload, service)):
        return as_response(reply)
    return await service.answer(request, tasks.score_rows, payload, may_defer=True)


class Shortcut:
    """Takes `/predict` straight to its route. FastAPI's way there costs half as much as scoring a row."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._route = next(route for route in router.routes if getattr(route, "endpoint", None) is score_rows)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope.get("path") == "/predict" and scope.get("method") == "POST":
            scope["route"] = self._route
            answer = await score_rows(Request(scope, receive))
        await answer(scope, receive, send)


async def _at_once(payload: Payload, service: Service) -> Reply | None:
    body = payload.body
    if not (isinstance(body, bytes) and len(body) <= _MOST_INLINE_BYTES and looks_like_json(memoryview(body))):
        return None
    asked, sent = decode(payload, PredictRequest, service.context.limits)
    if asked.interval == "prediction":  # quantiles are searched for, which takes no fixed time
        return None
    model = await service.models.small_model(asked.model_id)
    if (
        sent is None
        or model is None
        or sent.n_rows * len(model.fits) * len(model.terms.functions) > _MOST_INLINE_VALUES
    ):
        return None
    with np.errstate(all="ignore"):
        predictions = predict.predict(asked, service.context.table(asked, sent), model, service.context)
        return tasks.as_accepted(predictions, payload.accept, service.context)


@router.post("/diagnostics", **documented("diagnose", Diagnostics, body=DiagnosticsRequest, is_job=True))
async def diagnose_model(request: Request) -> Response:
    """Check whether a stored model can be trusted, and how well it predicts."""
    return await service_of(request).answer(request, tasks.diagnose_model, may_defer=True)


@router.post("/compare", **documented("compare", Comparison, body=CompareRequest))
async def compare_models(request: Request) -> Response:
    """Compare stored models, and test each nested pair of neighbours."""
    return await service_of(request).answer(request, tasks.compare_models)
