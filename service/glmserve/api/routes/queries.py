"""The query parameters of the routes that have no body."""

from datetime import datetime

from fastapi import Depends, Request
from pydantic import ConfigDict, Field, field_validator

from glmserve.core.errors import RefusalError, quote
from glmserve.core.options import Options
from glmserve.schemas.jobs import JobStatus
from glmserve.store.database import Selection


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


class JobFilter(NamePaging):
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,17}-job_[0-9a-f]+$")
    """The `next_cursor` of the page before."""
    status: list[JobStatus] = Field([], max_length=5)
    """Only the jobs that have this status. Repeat it to allow several."""


class AgeAndTags(Options):
    model_config = ConfigDict(defer_build=False)

    tag: list[str] = Field([], max_length=100)
    """Only those that have this tag. Repeat it to ask for all of several."""
    created_before: datetime | None = None
    """Only those made before this date or time, which is in UTC unless it says otherwise."""

    @field_validator("created_before", mode="before")
    @classmethod
    def _is_a_date(cls, text: str | None) -> datetime | None:
        """Pydantic alone would read 2027 as seconds since 1970."""
        return None if text is None else datetime.fromisoformat(text)

    @property
    def selection(self) -> Selection:
        return Selection(self.tag, self.created_before)

    @property
    def selection_to_delete(self) -> Selection:
        if not self.tag and self.created_before is None:
            raise RefusalError("invalid_request", "Say which to delete, with `created_before`, `tag` or both.")
        return self.selection


class Listing(AgeAndTags, Paging):
    pass
