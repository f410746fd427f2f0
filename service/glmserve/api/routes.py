"""The routes. Each hands its payload to one task, or reads the store."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import Field, field_validator
from starlette.requests import ClientDisconnect

from glmserve.api import tasks
from glmserve.api.decoding import decode, decode_json
from glmserve.api.model_cache import ModelCache
from glmserve.api.openapi import documented
from glmserve.api.payload import Payload, received
from glmserve.api.pool import Pool
from glmserve.core.errors import RefusalError
from glmserve.core.options import Options
from glmserve.schemas.aliases import NAME_PATTERN, Alias, AliasRequest
from glmserve.schemas.data import Dataset, DatasetPage, DatasetRequest
from glmserve.schemas.diagnostics import CompareRequest, Comparison, Diagnostics, DiagnosticsRequest
from glmserve.schemas.fit import FitRequest, Model, ModelPage
from glmserve.schemas.predict import Predictions, PredictRequest
from glmserve.schemas.service import Health
from glmserve.store.database import Database
from glmserve.tables.files import looks_like_json
from glmserve.tables.writing import to_json
from glmserve.workflows import predict
from glmserve.workflows.context import Context

router = APIRouter()
Task = Callable[[Payload, Context], tasks.Reply]
AliasName = Annotated[str, Path(pattern=NAME_PATTERN)]

VERSION = version("glmserve")
# A prediction this small takes less time than the hop to a worker would.
_MOST_INLINE_BYTES, _MOST_INLINE_VALUES = 2**14, 20_000


@dataclass(frozen=True)
class Service:
    store: Database
    pool: Pool
    models: ModelCache
    context: Context
    metrics: CollectorRegistry


class Paging(Options):
    limit: int = Field(100, ge=1, le=1000)
    """How many items to return, newest first."""
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}$")
    """The `next_cursor` of the page before."""

    @property
    def window(self) -> tuple[int, int | None]:
        return self.limit, None if self.cursor is None else int(self.cursor)


class ModelFilter(Paging):
    tag: str | None = None
    """Only the models that have this tag."""
    created_before: datetime | None = None
    """Only those made before this date or time, which is in UTC unless it says otherwise."""

    @field_validator("created_before", mode="before")
    @classmethod
    def _is_a_date(cls, text: str | None) -> datetime | None:
        """Pydantic alone would read 2027 as seconds since 1970."""
        return None if text is None else datetime.fromisoformat(text)


def _service(request: Request) -> Service:
    service: Service = request.state.service
    return service


def _payload(request: Request) -> AbstractAsyncContextManager[Payload]:
    service = _service(request)
    return received(request, service.store.scratch, service.context.limits)


async def _in_worker(request: Request, task: Task) -> Response:
    async with _payload(request) as payload:
        return Response(*await _while_connected(request, task, payload))


async def _while_connected(request: Request, task: Task, payload: Payload) -> tasks.Reply:
    """Once the body has been read, the only message left to receive is that the client has gone."""
    work = asyncio.create_task(_service(request).pool.run(task, payload))
    gone = asyncio.ensure_future(request.receive())
    gone.add_done_callback(lambda _: work.cancel())
    try:
        return await work
    except asyncio.CancelledError:
        if gone.done():
            raise ClientDisconnect from None
        raise
    finally:
        gone.cancel()


@router.post("/predict", **documented("predict", Predictions, body=PredictRequest, files=tasks.FILE_TYPES))
async def score_rows(request: Request) -> Response:
    """Score rows with a stored model. `Accept` may ask for CSV, Arrow or Parquet."""
    service = _service(request)
    async with _payload(request) as payload:
        return Response(
            *(await _at_once(payload, service) or await _while_connected(request, tasks.score_rows, payload))
        )


async def _at_once(payload: Payload, service: Service) -> tasks.Reply | None:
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
        return tasks.as_accepted(predictions, payload.accept)


@router.get("/health", **documented("health", Health))
async def health() -> Response:
    """Answers once a fit would run at full speed."""
    return Response(to_json(Health(status="ok", version=VERSION)), media_type=tasks.JSON)


@router.get("/metrics", response_class=PlainTextResponse, **documented("metrics", None))
def metrics(request: Request) -> Response:
    """Counts and times of requests, for Prometheus."""
    return Response(generate_latest(_service(request).metrics), media_type=CONTENT_TYPE_LATEST)


@router.post("/fit", **documented("fit", Model, status=201, body=FitRequest))
async def fit_model(request: Request) -> Response:
    """Fit a model and store it."""
    return await _in_worker(request, tasks.fit_model)


@router.post("/diagnostics", **documented("diagnose", Diagnostics, body=DiagnosticsRequest))
async def diagnose_model(request: Request) -> Response:
    """Check whether a stored model can be trusted, and how well it predicts."""
    return await _in_worker(request, tasks.diagnose_model)


@router.post("/compare", **documented("compare", Comparison, body=CompareRequest))
async def compare_models(request: Request) -> Response:
    """Compare stored models, and test each nested pair of neighbours."""
    return await _in_worker(request, tasks.compare_models)


@router.post("/datasets", **documented("upload_dataset", Dataset, status=201, body=DatasetRequest))
async def upload_dataset(request: Request) -> Response:
    """Upload a table once, to fit it many times."""
    return await _in_worker(request, tasks.upload_dataset)


@router.get("/datasets", **documented("list_datasets", DatasetPage))
def list_datasets(request: Request, paging: Annotated[Paging, Query()]) -> DatasetPage:
    """List the uploaded datasets. Data that was sent with a fit is not listed."""
    items, cursor = _service(request).store.list_datasets(*paging.window)
    return DatasetPage(items=items, next_cursor=cursor)


@router.get("/datasets/{dataset_id}", **documented("get_dataset", Dataset))
def get_dataset(request: Request, dataset_id: str) -> Dataset:
    """Describe a dataset."""
    return _service(request).store.dataset(dataset_id)


@router.delete("/datasets/{dataset_id}", **documented("delete_dataset", None, status=204))
def delete_dataset(request: Request, dataset_id: str) -> None:
    """Delete a dataset that no model uses."""
    _service(request).store.delete_dataset(dataset_id)


@router.get("/models", **documented("list_models", ModelPage))
def list_models(request: Request, wanted: Annotated[ModelFilter, Query()]) -> ModelPage:
    """List the stored models."""
    items, cursor = _service(request).store.list_models(*wanted.window, wanted.tag, wanted.created_before)
    return ModelPage(items=items, next_cursor=cursor)


@router.get("/models/{model_id}", **documented("get_model", Model))
def get_model(request: Request, model_id: str) -> Response:
    """Read a model: the body that `/fit` returned."""
    return Response(_service(request).store.model_reply(model_id), media_type=tasks.JSON)


@router.delete("/models/{model_id}", **documented("delete_model", None, status=204))
async def delete_model(request: Request, model_id: str) -> None:
    """Delete a model, and any data that was sent with it and has no other model."""
    service = _service(request)
    await asyncio.to_thread(service.store.delete_model, model_id)
    service.models.forget(model_id)


@router.put("/aliases/{name}", **documented("set_alias", Alias, body=AliasRequest))
async def set_alias(request: Request, name: AliasName) -> Alias:
    """Give a model a name that serves wherever its ID does, or switch the name to another model."""
    service = _service(request)
    async with _payload(request) as payload:
        if not isinstance(payload.body, bytes):  # too large to parse on the event loop
            raise RefusalError("invalid_request", "The body holds more than a `model_id`.")
        asked = decode_json(payload, AliasRequest, service.context.limits)
    model_id = await asyncio.to_thread(service.store.set_alias, name, asked.model_id)
    service.models.forget(name)
    return Alias(name=name, model_id=model_id)


@router.get("/aliases/{name}", **documented("get_alias", Alias))
def get_alias(request: Request, name: str) -> Alias:
    """Say which model an alias names."""
    return Alias(name=name, model_id=_service(request).store.alias(name))


@router.delete("/aliases/{name}", **documented("delete_alias", None, status=204))
async def delete_alias(request: Request, name: str) -> None:
    """Delete an alias. Its model stays."""
    service = _service(request)
    await asyncio.to_thread(service.store.delete_alias, name)
    service.models.forget(name)
