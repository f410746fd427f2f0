"""What monitors ask for."""

from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from glmserve.api.openapi import documented
from glmserve.api.payload import JSON
from glmserve.api.service import service_of
from glmserve.schemas.service import Health
from glmserve.tables.writing import to_json

router = APIRouter(tags=["Operations"])

VERSION = version("glmserve")


@router.get("/health", **documented("health", Health))
async def health() -> Response:
    """Answers once a fit would run at full speed."""
    return Response(to_json(Health(status="ok", version=VERSION)), media_type=JSON)


@router.get("/metrics", response_class=PlainTextResponse, **documented("metrics", None))
def metrics(request: Request) -> Response:
    """Counts and times of requests, for Prometheus."""
    return Response(generate_latest(service_of(request).metrics), media_type=CONTENT_TYPE_LATEST)
