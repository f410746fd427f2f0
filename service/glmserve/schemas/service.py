"""Replies that belong to no one route."""

from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from glmserve.core.solvers.controls import Step


class Problem(TypedDict):
    """An error, as RFC 9457 describes."""

    type: str
    title: str
    status: int
    code: Annotated[str, Field(description="Stable, for programs: `invalid_request`, `invalid_data`, `not_found`, …")]
    detail: Annotated[str, Field(description="For people: the cause and the remedy.")]
    trace: NotRequired[list[Step]]


class Health(TypedDict):
    status: str
    version: str


class Pruned(TypedDict):
    deleted: list[str]
    spared: Annotated[list[str], Field(description="Models that have an alias, or datasets that have models.")]
