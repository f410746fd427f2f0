"""The parts of a running server, and the one way in which a request reaches a worker."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response

from glmserve.api.idempotency import Task
from glmserve.api.jobs import Jobs
from glmserve.api.model_cache import ModelCache
from glmserve.api.payload import JSON, Payload, Reply, discard
from glmserve.api.pool import Pool, Watch
from glmserve.api.receiving import receive
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.workflows.context import Context

_TIDY_SECONDS = 60


@dataclass(frozen=True)
class Service:
    store: Database
    pool: Pool
    jobs: Jobs
    models: ModelCache
    context: Context
    metrics: CollectorRegistry

    async def payload(self, request: Request) -> Payload:
        return await receive(request, self.store.folder.scratch, self.context.limits)

    async def answer(
        self, request: Request, task: Task, payload: Payload | None = None, *, may_defer: bool = False
    ) -> Response:
        """Run a task in a worker: now, or as a job if it `may_defer` and the caller prefers that."""
        with ExitStack() as held:
            payload = payload or await self.payload(request)
            held.callback(discard, payload.body)
            held.enter_context(self.pool.place())
            if may_defer and wants_a_job(request):
                record = await self.jobs.start(task, payload, held)
                headers = {"Location": f"/jobs/{record.id}", "Preference-Applied": "respond-async"}
                return Response(b"".join(self.jobs.body(record)), 202, headers, JSON)
            return as_response(await self._while_connected(request, task, payload))

    async def _while_connected(self, request: Request, task: Task, payload: Payload) -> Reply:
        """Once the body has been read, the only message left to receive is that the client has gone."""
        work = asyncio.create_task(self.pool.run(task, payload, Watch()))
        gone = asyncio.ensure_future(request.receive())
        gone.add_done_callback(lambda _: work.cancel())
        try:
            return await work
        except asyncio.CancelledError:
            if gone.done():
                raise ClientDisconnect from None
            raise
        finally:
            gone.cancel()


def service_of(request: Request) -> Service:
    service: Service = request.scope["state"]["service"]
    return service


def wants_a_job(request: Request) -> bool:
    return any("respond-async" in preference.lower() for preference in request.headers.getlist("prefer"))


def as_response(reply: Reply, *, keep: bool = False) -> Response:
    if not isinstance(reply.content, Path):
        return Response(*reply)
    response = FileResponse(
        reply.content, *reply[1:], background=None if keep else BackgroundTask(discard, reply.content)
    )
    response.chunk_size = 2**20
    return response


@asynccontextmanager
async def running(settings: Settings, store: Database, metrics: CollectorRegistry) -> AsyncIterator[Service]:
    with closing(store), closing(Pool(settings, store)) as pool:
        jobs = Jobs(store, pool)
        admitted = Gauge("glmserve_tasks", "Requests and jobs that have a worker or wait for one.", registry=metrics)
        admitted.set_function(lambda: pool.n_admitted)
        tidying = asyncio.create_task(_keep_tidy(store, jobs, timedelta(hours=settings.keep_jobs_hours)))
        yield Service(store, pool, jobs, ModelCache(store), Context(store, settings, store.folder.scratch), metrics)
        tidying.cancel()
        await jobs.drain(settings.drain_seconds)


async def _keep_tidy(store: Database, jobs: Jobs, age: timedelta) -> None:
    while True:
        try:
            await asyncio.to_thread(jobs.expire, age)
            await asyncio.to_thread(store.tidy)
        except Exception:
            logging.getLogger("glmserve.store").exception("The store could not be tidied.")
        await asyncio.sleep(_TIDY_SECONDS)
