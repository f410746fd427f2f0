"""Every error as RFC 9457 problem details, translated in one place."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from glmserve.api.observing import ID_HEADER
from glmserve.api.payload import BodyTooLargeError
from glmserve.core.errors import ErrorCode, RefusalError, quote
from glmserve.schemas.service import Problem
from glmserve.tables.writing import to_json

MEDIA_TYPE = "application/problem+json"
_STATUSES: dict[ErrorCode, int] = {
    "not_found": 404,
    "in_use": 409,
    "data_unavailable": 409,
    "busy": 503,
    "worker_failed": 503,
}


def problem(status: int, code: str, detail: str, headers: Mapping[str, str] | None = None, **extras: Any) -> Response:
    detail = detail.encode(errors="replace").decode()
    body = Problem(type="about:blank", title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)
    return Response(to_json({**body, **extras}), status, headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(RefusalError)
    async def refused(request: Request, error: RefusalError) -> Response:
        status = 413 if isinstance(error, BodyTooLargeError) else _STATUSES.get(error.code, 422)
        return problem(
            status, error.code, error.detail, {"Retry-After": "1"} if status == 503 else None, **error.extras
        )

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        name, message = fault["loc"][1:], fault["msg"].removeprefix("Value error, ")
        return problem(422, "invalid_request", f"`{name[0]}`: {message}." if name else message)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        code = "not_found" if error.status_code == 404 else "invalid_request"
        detail = f"There is no route {request.method} {quote(request.url.path)}. /openapi.json lists them."
        return problem(error.status_code, code, detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=499)  # nobody reads it, but the log tells it from bad input

    @app.exception_handler(Exception)
    async def failed(request: Request, error: Exception) -> Response:
        detail = "The service failed through a fault of its own. Its log has the details."
        return problem(500, "internal_error", detail, {ID_HEADER: request.scope.get(ID_HEADER, "")})
