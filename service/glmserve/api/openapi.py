"""The OpenAPI document. Bodies are decoded in workers, so FastAPI cannot see their schemas and is told of them here."""

from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, TypeAdapter

from glmserve.api import examples
from glmserve.api.problems import MEDIA_TYPE
from glmserve.schemas.jobs import Job
from glmserve.schemas.service import Problem

_REFERENCE = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary"}
_UPLOAD_TYPES = (
    "text/csv",
    "application/x-ndjson",
    "application/vnd.apache.parquet",
    "application/vnd.apache.arrow.file",
    "application/vnd.apache.arrow.stream",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
)
_PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": "`respond-async` answers at once with a job.",
    "schema": {"type": "string"},
}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request that is sent again with the same key gets its first answer, and stores nothing more.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}
_shapes: dict[str, Any] = {"Problem": Problem}


def _reference(shape: Any) -> dict[str, Any]:
    _shapes[shape.__name__] = shape
    return {"schema": {"$ref": _REFERENCE.format(model=shape.__name__)}}


def _parameters(query: type[BaseModel]) -> list[dict[str, Any]]:
    """An object is written as JSON."""
    fields = query.model_json_schema(ref_template=_REFERENCE)["properties"]
    return [
        {"name": name, "in": "query", "description": schema.get("description", "")}
        | ({"content": {"application/json": {"schema": schema}}} if "$ref" in str(schema) else {"schema": schema})
        for name, schema in fields.items()
    ]


def documented(
    operation: str,
    reply: Any,
    *,
    status: int = 200,
    body: type[BaseModel] | None = None,
    query: type[BaseModel] | None = None,
    files: Iterable[str] = (),
    is_job: bool = False,
    is_idempotent: bool = True,
) -> dict[str, Any]:
    """The keyword arguments that describe one route."""
    refusal = {"description": "The request was refused. `code` says why.", "content": {MEDIA_TYPE: _reference(Problem)}}
    responses: dict[int | str, Any] = {"4XX": refusal, "5XX": refusal}
    if reply is not None:
        responses[status] = {
            "content": {"application/json": _reference(reply)} | {name: {"schema": _FILE} for name in files}
        }
    if is_job:
        responses[202] = {"description": "The job was begun.", "content": {"application/json": _reference(Job)}}
    extra: dict[str, Any] = {"parameters": [_PREFER] * is_job + [_KEY] * (status == 201 and is_idempotent)}
    if query is not None:
        extra["parameters"] += _parameters(query)
    if body is not None and "data" not in body.model_fields:
        extra["requestBody"] = {"required": True, "content": {"application/json": _reference(body)}}
    elif body is not None:
        fields = {name: {"type": "string"} for name in body.model_fields} | {"data": _FILE}
        form = {"type": "object", "properties": fields, "required": ["data"], "additionalProperties": False}
        content = {"application/json": _reference(body), "multipart/form-data": {"schema": form}}
        extra["requestBody"] = {
            "description": "JSON; or a form with the file in `data` and the other fields beside it; or the file "
            "itself, with the other fields in the query. In a form or a query, objects and lists are written as JSON.",
            "required": True,
            "content": content | {name: {"schema": _FILE} for name in _UPLOAD_TYPES},
        }
    return {
        "operation_id": operation,
        "status_code": status,
        "response_model": None,
        "responses": responses,
        "openapi_extra": extra,
    }


def _add_example(method: str, path: str, operation: dict[str, Any]) -> None:
    name = operation["operationId"]
    operation["description"] += f"\n\nExample:\n\n```sh\n{examples.as_curl(method, path, name)}\n```"
    if name in examples.BODIES:
        operation["requestBody"]["content"]["application/json"]["example"] = examples.BODIES[name]
    for parameter in operation["parameters"]:
        if parameter["name"] in examples.PARAMETERS:
            parameter["example"] = examples.PARAMETERS[parameter["name"]]


def document(app: FastAPI) -> dict[str, Any]:
    result = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    wanted = [(name, "validation", TypeAdapter(shape)) for name, shape in _shapes.items()]
    _, schemas = TypeAdapter.json_schemas(wanted, ref_template=_REFERENCE)  # type: ignore[arg-type]
    result["components"] = {
        "schemas": schemas["$defs"],
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    for path, methods in result["paths"].items():
        for method, operation in methods.items():
            _add_example(method, path, operation)
    result["security"] = [{}, {"key": []}]  # a server on loopback may have no key
    return result
