"""Named API keys."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from glmserve.core.options import Options

KeyScope = Literal["predict", "write", "admin"]


class KeyRequest(Options):
    name: str = Field(pattern=r"^[^\x00-\x20\x7f][^\x00-\x1f\x7f]{0,99}$")
    """Who holds it. The log shows this name, and a key that replaces another may share it."""
    scope: KeyScope
    """`predict` may only score, `write` may do all but manage keys, and `admin` everything."""


class KeyInfo(TypedDict):
    key_id: str
    name: str
    scope: KeyScope
    created_at: str


class NewKey(KeyInfo):
    key: Annotated[str, Field(description="Shown only this once. Callers send it as `Authorization: Bearer KEY`.")]


class KeyPage(TypedDict):
    items: list[KeyInfo]
    next_cursor: Annotated[None, Field(description="All keys are on one page.")]
