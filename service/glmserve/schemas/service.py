"""Replies that belong to no one route."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict


class Problem(TypedDict):
    """An error, as RFC 9457 describes."""

    type: str
    title: str
    status: int
    code: Annotated[str, Field(description="Stable, for programs: `invalid_request`, `invalid_data`, `not_found`, …")]
    detail: Annotated[str, Field(description="For people: the cause and the remedy.")]


class Health(TypedDict):
    status: str
    version: str
