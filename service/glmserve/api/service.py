"""The parts of a running server, and the one way in which a request reaches a worker."""

import asyncio
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from datetime import timedelta

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from glmserve.api.attending import Kind, Watch
from glmserve.api.decoding import Fields, decode_json
from glmserve.api.idempotency import Task
from glmserve.api.jobs import Jobs
from glmserve.api.model_cache import ModelCache
from glmserve.api.payload import JSON, Payload, Reply, discard
from glmserve.api.pool import Pool
from glmserve.api.receiving import receive
from glmserve.api.recent import Recent
from glmserve.api.replying import Replies
from glmserve.api.usage import Metrics, Usage, usage_of
from glmserve.core.errors import RefusalError
from glmserve.core.footprint import give_back
from glmserve.schemas.keys import KeyInfo
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.store.keys import Keys
from glmserve.workflows.context import Context

_TIDY_SECONDS, _REVIVE_SECONDS = 60, 1
_GIVE_BACK_SECONDS = 2
_LOOKUP_THREADS = 4
_LONGEST_FIELDS = 2**14


@dataclass(frozen=True)
class Service:
    """`keys` holds all the named keys by their digests, `pulse` that the store answers, and `size` its size.

    Each of the three is one answer, under the empty name.
    """

    store: Database
    pool: Pool
    jobs: Jobs
    models: ModelCache
    keys: Recent[dict[str, KeyInfo]]
    pulse: Recent[None]
    size: Recent[int]
    replies: Replies
    context: Context
    metrics: Metrics

    async def payload(self, request: Request) -> Payload:
        return await receive(request, self.store.folder.scratch, self.context.limits)

    async def fields(self, request: Request, kind: type[Fields]) -> Fields:
        """A body of a few fields, which is parsed on the event loop."""
        payload = await self.payload(request)
        if not isinstance(payload.body, bytes) or len(payload.body) > _LONGEST_FIELDS or payload.is_gzipped:
            discard(payload.body)
            raise RefusalError(
                "invalid_request", f"The body holds only {' and '.join(kind.model_fields)}, as plain JSON."
            )
        return decode_json(payload, kind, self.context.limits)

    async def answer(
        self,
        request: Request,
        task: Task,
        payload: Payload | None = None,
        *,
        may_defer: bool = False,
        kind: Kind = "request",
    ) -> Response:
        """Run a task in a worker: now, or as a job if it `may_defer` and the caller prefers that."""
        usage = usage_of(request.scope)
        watch = Watch("job", Usage(usage.key)) if may_defer and wants_a_job(request) else Watch(kind, usage)
        with ExitStack() as held:
            payload = payload or await self.payload(request)
            held.callback(discard, payload.body)
            held.enter_context(self.pool.place(watch))
            if watch.kind == "job":
                route = f"{request.method} {request.scope['route'].path}"
                record = await self.jobs.start(task, payload, route, watch, held)
                headers = {"Location": f"/jobs/{record.id}", "Preference-Applied": "respond-async"}
                return Response(b"".join(self.jobs.body(record)), 202, headers, JSON)
            reply = await self._while_connected(request, task, payload, watch)
        return await self.replies.response(reply)

    async def _while_connected(self, request: Request, task: Task, payload: Payload, watch: Watch) -> Reply:
        """Once the body has been read, the only message left to receive is that the client has gone."""
        work = asyncio.create_task(self.pool.run(task, payload, watch))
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


@asynccontextmanager
async def running(settings: Settings, store: Database, metrics: Metrics) -> AsyncIterator[Service]:
    # Scoring looks things up on threads of its own, which calls that wait for the store cannot use up.
    with closing(store), ThreadPoolExecutor(_LOOKUP_THREADS, "glmserve-lookup") as lookups:
        models, outage = ModelCache(store, lookups, settings), settings.outage_seconds
        with closing(Pool(settings, store, models, metrics)) as pool:
            jobs, age = Jobs(store, pool, metrics, settings.root_path), timedelta(hours=settings.keep_jobs_hours)
            chores = [
                *map(
                    asyncio.create_task,
                    (_keep_tidy(store, jobs, age), _keep_alive(pool), _keep_light(), jobs.keep_in_touch()),
                )
            ]
            yield Service(
                store,
                pool,
                jobs,
                models,
                keys=Recent(lambda _: Keys(store.connections).by_digest(), lookups, outage),
                pulse=Recent(lambda _: store.ping(), lookups, 0),
                size=Recent(lambda _: store.size(), lookups, float("inf")),
                replies=Replies(store.folder.scratch),
                context=Context(store, settings, store.folder.scratch),
                metrics=metrics,
            )
            await jobs.drain(settings.drain_seconds)
            for chore in chores:
                chore.cancel()


async def _keep_alive(pool: Pool) -> None:
    while True:
        await asyncio.sleep(_REVIVE_SECONDS)
        pool.revive()


async def _keep_light() -> None:
    """Large replies and records pass through this process, whose allocator would keep their memory for good."""
    while True:
        await asyncio.sleep(_GIVE_BACK_SECONDS)
        await asyncio.to_thread(give_back)


async def _keep_tidy(store: Database, jobs: Jobs, age: timedelta) -> None:
    while True:
        try:
            await asyncio.to_thread(jobs.expire, age)
            await asyncio.to_thread(store.tidy)
        except Exception:
            logging.getLogger("glmserve.store").exception("The store could not be tidied.")
        await asyncio.sleep(_TIDY_SECONDS)
