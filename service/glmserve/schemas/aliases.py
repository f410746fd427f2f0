"""Stable names for models."""

from typing_extensions import TypedDict

from glmserve.core.options import Options

NAME_PATTERN = r"^[A-Za-z0-9_-][A-Za-z0-9._-]{0,99}$"


class AliasRequest(Options):
    model_id: str
    """The model that the name is to stand for. Another alias gives the model that it names now."""


class Alias(TypedDict):
    name: str
    model_id: str


class AliasPage(TypedDict):
    items: list[Alias]
    next_cursor: str | None
