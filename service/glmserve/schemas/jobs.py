"""A call that was sent with `Prefer: respond-async`."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypeAliasType, TypedDict

from glmserve.schemas.data import Dataset
from glmserve.schemas.diagnostics import Diagnostics
from glmserve.schemas.fit import Model
from glmserve.schemas.predict import Predictions
from glmserve.schemas.service import Problem

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
OPEN: tuple[JobStatus, ...] = ("queued", "running")


class ResultFile(TypedDict):
    """Where to fetch a report, or predictions that were asked for as CSV, Arrow or Parquet."""

    url: str
    media_type: str


JobResult = TypeAliasType("JobResult", Model | Predictions | Diagnostics | Dataset | ResultFile)


class JobSummary(TypedDict):
    job_id: str
    status: JobStatus
    progress: float
    route: Annotated[str | None, Field(description="The call that began it, such as `POST /fit`.")]
    key: Annotated[
        str | None, Field(description="The name of the key that began it, unless that was the server's own.")
    ]
    created_at: str


class JobPage(TypedDict):
    items: list[JobSummary]
    next_cursor: str | None


class Job(TypedDict):
    job_id: str
    status: JobStatus
    progress: Annotated[float, Field(description="The share of the work that is done, from 0 to 1.")]
    result: Annotated[JobResult | None, Field(description="Once it has succeeded, what the call would have returned.")]
    error: Problem | None
