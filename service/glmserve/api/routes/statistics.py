"""Fitting, predicting, checking and comparing."""

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from glmserve.api import tasks
from glmserve.api.encoding import FILE_TYPES
from glmserve.api.inline import predict_at_once
from glmserve.api.openapi import documented
from glmserve.api.prefix import bare_path
from glmserve.api.replying import as_response
from glmserve.api.service import service_of, wants_a_job
from glmserve.api.usage import usage_of
from glmserve.schemas.diagnostics import CompareRequest, Comparison, Diagnostics, DiagnosticsRequest
from glmserve.schemas.effects import Effects, EffectsRequest, HypothesesRequest, Tests
from glmserve.schemas.fit import FitRequest, Model
from glmserve.schemas.predict import Predictions, PredictRequest

router = APIRouter(tags=["Statistics"])


@router.post("/fit", **documented("fit", Model, status=201, body=FitRequest, is_job=True))
async def fit_model(request: Request) -> Response:
    """Fit a model and store it."""
    return await service_of(request).answer(request, tasks.fit_model, may_defer=True)


@router.post("/predict", **documented("predict", Predictions, body=PredictRequest, files=FILE_TYPES, is_job=True))
async def score_rows(request: Request) -> Response:
    """Score rows with a stored model. `Accept` may ask for CSV, Arrow or Parquet."""
    service = service_of(request)
    payload = await service.payload(request)
    if not wants_a_job(request) and (
        reply := await predict_at_once(payload, service, usage := usage_of(request.scope))
    ):
        usage.count(reply)
        return as_response(reply)
    return await service.answer(request, tasks.score_rows, payload, may_defer=True, kind="scoring")


class Shortcut:
    """Takes `/predict` straight to its route. FastAPI's way there costs half as much as scoring a row."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._route = next(route for route in router.routes if getattr(route, "endpoint", None) is score_rows)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope.get("method") == "POST" and bare_path(scope) == "/predict":
            scope["route"] = self._route
            answer = await score_rows(Request(scope, receive))
        await answer(scope, receive, send)


@router.post("/diagnostics", **documented("diagnose", Diagnostics, body=DiagnosticsRequest, is_job=True))
async def diagnose_model(request: Request) -> Response:
    """Check whether a stored model can be trusted, and how well it predicts."""
    return await service_of(request).answer(request, tasks.diagnose_model, may_defer=True)


@router.post("/compare", **documented("compare", Comparison, body=CompareRequest, is_job=True))
async def compare_models(request: Request) -> Response:
    """Compare stored models, by tests of nested neighbours or on held-out rows."""
    return await service_of(request).answer(request, tasks.compare_models, may_defer=True)


@router.post("/effects", **documented("effects", Effects, body=EffectsRequest, is_job=True))
async def average_effects(request: Request) -> Response:
    """Average slopes, contrasts between levels, and average predictions, with their errors."""
    return await service_of(request).answer(request, tasks.average_effects, may_defer=True)


@router.post("/test", **documented("test", Tests, body=HypothesesRequest))
async def judge_hypotheses(request: Request) -> Response:
    """Test equations over a model's weights, one by one and together."""
    return await service_of(request).answer(request, tasks.judge_hypotheses)
