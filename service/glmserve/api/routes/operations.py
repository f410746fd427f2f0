"""What monitors ask for."""

import asyncio
from contextlib import suppress
from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from glmserve.api.openapi import documented
from glmserve.api.payload import JSON
from glmserve.api.service import service_of
from glmserve.core.errors import RefusalError
from glmserve.schemas.service import Health
from glmserve.tables.writing import to_json

router = APIRouter(tags=["Operations"])

VERSION = version("glmserve")
_PATIENCE_SECONDS = 2


@router.get("/health", **documented("health", Health))
async def health() -> Response:
    """Answers from the end of the start-up for as long as the server lives. `/ready` says whether it can serve."""
    return Response(to_json(Health(status="ok", version=VERSION)), media_type=JSON)


@router.get("/ready", **documented("ready", Health))
async def ready(request: Request) -> Response:
    """Answers 503 while the store or the workers cannot serve."""
    service = service_of(request)
    service.pool.check_readiness()
    try:
        await asyncio.wait_for(service.pulse.get(""), _PATIENCE_SECONDS)
    except TimeoutError:
        raise RefusalError("store_unavailable", "The store's database does not answer.") from None
    return await health()


@router.get("/metrics", response_class=PlainTextResponse, **documented("metrics", None))
async def metrics(request: Request) -> Response:
    """Counts and times of requests, for Prometheus."""
    service = service_of(request)
    with suppress(RefusalError, TimeoutError):  # the other figures matter most while the store is away
        service.metrics.store_bytes.set(await asyncio.wait_for(service.size.get(""), _PATIENCE_SECONDS))
    return Response(await asyncio.to_thread(generate_latest, service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
