"""Following a call that was sent with `Prefer: respond-async`."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from glmserve.api.encoding import FILE_TYPES
from glmserve.api.openapi import documented
from glmserve.api.payload import JSON
from glmserve.api.routes.queries import NO_QUERY
from glmserve.api.service import as_response, service_of
from glmserve.schemas.jobs import Job, JobResult

router = APIRouter(tags=["Jobs"], dependencies=NO_QUERY)


@router.get("/jobs/{job_id}", **documented("get_job", Job))
async def get_job(request: Request, job_id: str) -> Response:
    """A job's status and progress, and in the end its result or error."""
    jobs = service_of(request).jobs
    return StreamingResponse(await asyncio.to_thread(jobs.body, await jobs.read(job_id)), media_type=JSON)


@router.get("/jobs/{job_id}/result", **documented("get_job_result", JobResult, files=[*FILE_TYPES, "text/html"]))
async def get_job_result(request: Request, job_id: str) -> Response:
    """The result alone, in the format that the call asked for."""
    jobs = service_of(request).jobs
    return as_response(await asyncio.to_thread(jobs.result, await jobs.read(job_id)), keep=True)


@router.delete("/jobs/{job_id}", **documented("delete_job", None, status=204))
async def delete_job(request: Request, job_id: str) -> None:
    """Cancel a job. If it has ended, delete its record and result instead. A model that it fitted stays."""
    await service_of(request).jobs.cancel_or_delete(job_id)
