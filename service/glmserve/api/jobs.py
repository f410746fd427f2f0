"""Calls that answer at once and run on. Their records are in the store, so any server can answer for them."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from glmserve.api.attending import RETRY_SECONDS, Watch
from glmserve.api.idempotency import Task
from glmserve.api.logs import origin
from glmserve.api.payload import JSON, Payload, Reply, discard
from glmserve.api.pool import Pool
from glmserve.api.problems import INTERRUPTED, problem_of
from glmserve.api.usage import Metrics, Usage
from glmserve.core.errors import CancelledError, RefusalError
from glmserve.schemas.jobs import OPEN, Job, JobPage, JobStatus, JobSummary, ResultFile
from glmserve.store.database import Database
from glmserve.store.interface import new_id
from glmserve.store.jobs import JobRecord, JobRecords
from glmserve.tables.writing import to_json

# How often running jobs record their progress, and learn whether another server has cancelled them.
_BEAT_SECONDS = 0.5
_log = logging.getLogger("glmserve.jobs")


class _Running(NamedTuple):
    runner: asyncio.Task[None]
    watch: Watch


class Jobs:
    def __init__(self, store: Database, pool: Pool, metrics: Metrics, root_path: str) -> None:
        self._store, self._records, self._pool = store, JobRecords(store), pool
        self._metrics, self._root_path = metrics, root_path
        self._running: dict[str, _Running] = {}
        self._held: set[str] = set()  # those too whose records are only being made

    async def start(self, task: Task, payload: Payload, route: str, watch: Watch, held: ExitStack) -> JobRecord:
        """The job takes over `held`: the payload's file and a place in the queue."""
        self._held.add(job_id := new_id("job"))
        held.callback(self._held.discard, job_id)
        record = await asyncio.to_thread(self._records.create, job_id, route, watch.usage.key_name)
        runner = asyncio.create_task(self._run(task, payload._replace(job_id=record.id), watch, route))
        self._running[record.id] = _Running(runner, watch)
        release = held.pop_all()
        release.callback(self._running.pop, record.id)
        runner.add_done_callback(lambda _: release.close())
        return record

    async def read(self, job_id: str, usage: Usage) -> JobRecord:
        """A key that may only score sees just the jobs that were begun under its name."""
        running = self._running.get(job_id)
        record = await asyncio.to_thread(self._records.read, job_id)
        if (
            usage.key
            and usage.key["scope"] == "predict"
            and (record.key_name, record.route) != (usage.key["name"], "POST /predict")
        ):
            raise RefusalError("forbidden", "A key of the scope `predict` may follow only its own predictions.")
        return await asyncio.to_thread(self._as_it_stands, record, running)

    async def page(self, statuses: list[JobStatus], limit: int, cursor: str | None) -> JobPage:
        running = self._running.copy()

        def read() -> JobPage:
            self._records.end_orphans(INTERRUPTED)
            records, following = self._records.page(statuses, limit, cursor)
            current = (self._as_it_stands(record, running.get(record.id)) for record in records)
            return JobPage(items=[_summary(record) for record in current], next_cursor=following)

        return await asyncio.to_thread(read)

    def _as_it_stands(self, record: JobRecord, running: _Running | None) -> JobRecord:
        folder = self._store.folder
        if record.status not in OPEN:
            return record
        if running is not None:
            return record._replace(
                status="running" if running.watch.has_begun else "queued", progress=running.watch.progress
            )
        if record.id in self._held or (record.owner != folder.owner and folder.is_alive(record.owner)):
            return record
        self._records.end(record.id, "failed", INTERRUPTED)
        return self._records.read(record.id)

    async def cancel_or_delete(self, record: JobRecord) -> None:
        if record.status not in OPEN:
            await asyncio.to_thread(self._records.delete, record.id)
        elif await asyncio.to_thread(self._records.end, record.id, "cancelled") and record.id in self._running:
            self._running[record.id].runner.cancel()

    def result(self, record: JobRecord) -> Reply:
        """What the call would have answered. A path here is the store's, and stays."""
        if record.status != "succeeded":
            raise RefusalError("data_unavailable", f"The job has no result: its status is '{record.status}'.")
        if record.model_id is not None:
            return Reply(self._store.model_reply(record.model_id))
        if not (path := self._store.folder.file(record.id)).exists():
            raise RefusalError("data_unavailable", "The file of the job's result is gone. Send the call again.")
        return Reply(path, **record.outcome)

    def body(self, record: JobRecord) -> Iterator[bytes]:
        """The job as JSON, in pieces, since a result may be too large to hold."""
        error = record.outcome if record.status == "failed" else None
        job = Job(job_id=record.id, status=record.status, progress=round(record.progress, 4), error=error, result=None)
        if record.status != "succeeded":
            return iter([to_json(job)])
        if (reply := self.result(record)).media_type != JSON:
            job["result"] = ResultFile(url=f"{self._root_path}/jobs/{record.id}/result", media_type=reply.media_type)
            return iter([to_json(job)])
        return _spliced(to_json(job).removesuffix(b"null}"), reply.content)

    def expire(self, age: timedelta) -> None:
        self._records.expire(age)

    async def drain(self, seconds: float) -> None:
        if runners := [running.runner for running in self._running.values()]:
            _, unfinished = await asyncio.wait(runners, timeout=seconds)
            for runner in unfinished:
                runner.cancel()
            await asyncio.wait(runners)

    async def keep_in_touch(self) -> None:
        """Records the progress of this server's jobs, and stops those that were cancelled elsewhere."""
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            if running := self._running.copy():
                shares = {
                    job_id: own.watch.progress if own.watch.has_begun else None for job_id, own in running.items()
                }
                with suppress(RefusalError):  # a database that is away need not cost the jobs
                    for job_id in await asyncio.to_thread(self._records.advance, shares):
                        running[job_id].runner.cancel()

    async def _run(self, task: Task, payload: Payload, watch: Watch, route: str) -> None:
        job_id, line = payload.job_id or "", dict[str, Any](status="succeeded")
        try:
            reply = await self._pool.run(task, payload, watch)
            await self._succeed(job_id, reply)
        except (CancelledError, asyncio.CancelledError):  # nothing waits on this task but to see it end
            line = {"status": "cancelled"}
        except Exception as error:
            problem = problem_of(error)
            line = {"status": "failed", "code": problem["code"]} | (
                {"fault": origin(error)} if problem["status"] == 500 else {}
            )
            with suppress(RefusalError):  # then it will read as interrupted
                await _patiently(self._records.end, job_id, "failed", problem)
        if route == "POST /predict":
            self._metrics.count_scoring(watch.usage)
        _log.log(
            logging.ERROR if "fault" in line else logging.INFO,
            {"job_id": job_id, "route": route} | line | watch.usage.logged,
        )

    async def _succeed(self, job_id: str, reply: Reply) -> None:
        """A fit has already ended its job, in the transaction that stored its model."""
        try:
            if (await _patiently(self._records.read, job_id)).status in OPEN:
                outcome = {"headers": reply.headers, "media_type": reply.media_type}
                try:
                    await asyncio.to_thread(self._records.put_result, job_id, reply.content)
                    await _patiently(self._records.end, job_id, "succeeded", outcome)
                finally:
                    with suppress(RefusalError):  # the store settles it later
                        await asyncio.to_thread(self._store.settle, job_id)
        finally:
            discard(reply.content)


async def _patiently(call: Callable[..., Any], *arguments: Any) -> Any:
    """A job that ends during an outage of the store is recorded once that is over."""
    while True:
        try:
            return await asyncio.to_thread(call, *arguments)
        except RefusalError as error:
            if error.code != "store_unavailable":
                raise
        await asyncio.sleep(RETRY_SECONDS)


def _summary(record: JobRecord) -> JobSummary:
    return JobSummary(
        job_id=record.id,
        status=record.status,
        progress=round(record.progress, 4),
        route=record.route,
        key=record.key_name,
        created_at=record.created_at.isoformat(timespec="milliseconds") + "Z",
    )


def _spliced(head: bytes, content: bytes | Path) -> Iterator[bytes]:
    yield head
    if isinstance(content, bytes):
        yield content
    else:
        with content.open("rb") as file:
            yield from iter(partial(file.read, 2**20), b"")
    yield b"}"
