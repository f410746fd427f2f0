"""Following a call that was sent with `Prefer: respond-async`."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from glmserve.api.encoding import FILE_TYPES
from glmserve.api.openapi import documented
from glmserve.api.payload import JSON
from glmserve.api.replying import as_response
from glmserve.api.routes.queries import NO_QUERY, JobFilter
from glmserve.api.service import service_of
from glmserve.api.usage import usage_of
from glmserve.schemas.jobs import Job, JobPage, JobResult

router = APIRouter(tags=["Jobs"])


@router.get("/jobs", **documented("list_jobs", JobPage))
async def list_jobs(request: Request, wanted: Annotated[JobFilter, Query()]) -> JobPage:
    """List the jobs of all servers, newest first."""
    return await service_of(request).jobs.page(wanted.status, wanted.limit, wanted.cursor)


@router.get("/jobs/{job_id}", dependencies=NO_QUERY, **documented("get_job", Job))
async def get_job(request: Request, job_id: str) -> Response:
    """A job's status and progress, and in the end its result or error."""
    jobs = service_of(request).jobs
    return StreamingResponse(
        await asyncio.to_thread(jobs.body, await jobs.read(job_id, usage_of(request.scope))), media_type=JSON
    )


@router.get(
    "/jobs/{job_id}/result",
    dependencies=NO_QUERY,
    **documented("get_job_result", JobResult, files=[*FILE_TYPES, "text/html"]),
)
async def get_job_result(request: Request, job_id: str) -> Response:
    """The result alone, in the format that the call asked for."""
    jobs = service_of(request).jobs
    return as_response(
        await asyncio.to_thread(jobs.result, await jobs.read(job_id, usage_of(request.scope))), keep=True
    )


@router.delete("/jobs/{job_id}", dependencies=NO_QUERY, **documented("delete_job", None, status=204))
async def delete_job(request: Request, job_id: str) -> None:
    """Cancel a job. If it has ended, delete its record and result instead. A model that it fitted stays."""
    jobs = service_of(request).jobs
    await jobs.cancel_or_delete(await jobs.read(job_id, usage_of(request.scope)))
