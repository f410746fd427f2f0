"""The query parameters of the routes that have no body."""

from datetime import datetime

from fastapi import Depends, Request
from pydantic import ConfigDict, Field, field_validator

from glmserve.core.errors import RefusalError, quote
from glmserve.core.options import Options


async def _refuse_a_query(request: Request) -> None:
    for name in request.query_params:
        raise RefusalError("invalid_request", f"{quote(name)} is not a field here. This route takes no query.")


NO_QUERY = [Depends(_refuse_a_query)]


class NamePaging(Options):
    model_config = ConfigDict(defer_build=False)  # FastAPI reads the fields at once

    limit: int = Field(100, ge=1, le=1000)
    """How many items to return."""
    cursor: str | None = None
    """The `next_cursor` of the page before."""


class Paging(NamePaging):
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}$")
    """The `next_cursor` of the page before."""

    @property
    def window(self) -> tuple[int, int | None]:
        return self.limit, None if self.cursor is None else int(self.cursor)


class ModelFilter(Paging):
    tag: list[str] = Field([], max_length=100)
    """Only the models that have this tag. Repeat it to ask for several."""
    created_before: datetime | None = None
    """Only those made before this date or time, which is in UTC unless it says otherwise."""

    @field_validator("created_before", mode="before")
    @classmethod
    def _is_a_date(cls, text: str | None) -> datetime | None:
        """Pydantic alone would read 2027 as seconds since 1970."""
        return None if text is None else datetime.fromisoformat(text)
