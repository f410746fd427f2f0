"""Every error as RFC 9457 problem details, translated in one place."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import cast

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from glmserve.api.payload import HttpRefusalError
from glmserve.api.prefix import bare_path
from glmserve.core.errors import ErrorCode, RefusalError, as_refusal, quote
from glmserve.schemas.service import Problem
from glmserve.tables.writing import to_json

MEDIA_TYPE = "application/problem+json"
_STATUSES: dict[ErrorCode, int] = {
    "forbidden": 403,
    "not_found": 404,
    "in_use": 409,
    "data_unavailable": 409,
    "busy": 503,
    "timed_out": 503,
    "worker_failed": 503,
    "interrupted": 503,
    "store_unavailable": 503,
    "cluster_unavailable": 503,
    "store_full": 507,
}


_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 415: {"Accept-Encoding": "gzip"}, 503: {"Retry-After": "1"}}


def problem(status: int, code: str, detail: str) -> Problem:
    detail = detail.encode(errors="replace").decode()
    return Problem(type="about:blank", title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)


def problem_of(error: BaseException) -> Problem:
    if (refusal := as_refusal(error)) is None:
        return problem(500, "internal_error", "The service failed through a fault of its own. Its log says where.")
    status = refusal.status if isinstance(refusal, HttpRefusalError) else _STATUSES.get(refusal.code, 422)
    return cast(Problem, {**problem(status, refusal.code, refusal.detail), **refusal.extras})


INTERRUPTED = problem_of(RefusalError("interrupted", "The server stopped before the work was done. Send it again."))


def response_of(body: Problem, headers: Mapping[str, str] | None = None) -> Response:
    usual = {} if body["code"] == "timed_out" else _HEADERS.get(body["status"])  # the same work would time out again
    return Response(to_json(body), body["status"], headers or usual, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    """For FastAPI's own errors. The rest are answered by `Observing`."""

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        name, message = fault["loc"][1:], fault["msg"].removeprefix("Value error, ").rstrip(".")
        return response_of(problem(422, "invalid_request", f"`{name[0]}`: {message}." if name else f"{message}."))

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        code, path = "not_found" if error.status_code == 404 else "invalid_request", bare_path(request.scope)
        detail = f"There is no route {request.method} {quote(path)}. /openapi.json lists them."
        paths = app.openapi()["paths"].items() if error.status_code == 405 else ()
        allowed = [verb.upper() for pattern, verbs in paths if compile_path(pattern)[0].match(path) for verb in verbs]
        headers = {"Allow": ", ".join(allowed)} if allowed else error.headers
        return response_of(problem(error.status_code, code, detail), headers)
