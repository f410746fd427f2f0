"""Calls that answer at once and run on. Their records are in the store, so any server can answer for them."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from glmserve.api.idempotency import Task
from glmserve.api.logs import origin
from glmserve.api.payload import JSON, Payload, Reply, discard
from glmserve.api.pool import Pool, Watch
from glmserve.api.problems import INTERRUPTED, problem_of
from glmserve.core.errors import CancelledError, RefusalError
from glmserve.schemas.jobs import OPEN, Job, JobStatus, ResultFile
from glmserve.store.database import Database
from glmserve.store.jobs import JobRecord, JobRecords
from glmserve.tables.writing import to_json

# How often a running job records its progress, and learns whether another server has cancelled it.
_BEAT_SECONDS = 0.5
_log = logging.getLogger("glmserve.jobs")


class Jobs:
    def __init__(self, store: Database, pool: Pool) -> None:
        self._store, self._records, self._pool = store, JobRecords(store), pool
        self._running: dict[str, tuple[asyncio.Task[None], Watch]] = {}

    async def start(self, task: Task, payload: Payload, held: ExitStack) -> JobRecord:
        """The job takes over `held`: the payload's file and a place in the queue."""
        record, watch = await asyncio.to_thread(self._records.create), Watch()
        runner = asyncio.create_task(self._run(task, payload._replace(job_id=record.id), watch))
        self._running[record.id] = runner, watch
        release = held.pop_all()
        release.callback(self._running.pop, record.id)
        runner.add_done_callback(lambda _: release.close())
        return record

    async def read(self, job_id: str) -> JobRecord:
        _, watch = self._running.get(job_id, (None, None))
        record, folder = await asyncio.to_thread(self._records.read, job_id), self._store.folder
        if record.status not in OPEN:
            return record
        if watch is not None:
            return record._replace(status="running" if watch.has_begun else "queued", progress=watch.progress)
        if record.owner != folder.owner and folder.is_alive(record.owner):
            return record
        await asyncio.to_thread(self._records.end, job_id, "failed", INTERRUPTED)
        return await asyncio.to_thread(self._records.read, job_id)

    async def cancel_or_delete(self, job_id: str) -> None:
        record = await self.read(job_id)
        if record.status not in OPEN:
            await asyncio.to_thread(self._records.delete, job_id)
        elif await asyncio.to_thread(self._records.end, job_id, "cancelled") and job_id in self._running:
            self._running[job_id][0].cancel()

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
            job["result"] = ResultFile(url=f"/jobs/{record.id}/result", media_type=reply.media_type)
            return iter([to_json(job)])
        return _spliced(to_json(job).removesuffix(b"null}"), reply.content)

    def expire(self, age: timedelta) -> None:
        self._records.expire(age)

    async def drain(self, seconds: float) -> None:
        if runners := [runner for runner, _ in self._running.values()]:
            _, unfinished = await asyncio.wait(runners, timeout=seconds)
            for runner in unfinished:
                runner.cancel()
            await asyncio.wait(runners)

    def _beat(self, job_id: str, watch: Watch) -> JobStatus | None:
        try:
            record = self._records.read(job_id)
        except RefusalError as error:
            if error.code != "not_found":
                raise
            return None  # cancelled, and then deleted
        if watch.has_begun and (record.status, record.progress) != ("running", watch.progress):
            self._records.advance(job_id, watch.progress)
        return record.status

    async def _run(self, task: Task, payload: Payload, watch: Watch) -> None:
        job_id = payload.job_id or ""
        work = asyncio.create_task(self._pool.run(task, payload, watch))
        try:
            while not (await asyncio.wait([work], timeout=_BEAT_SECONDS))[0]:
                with suppress(RefusalError):  # a database that is away for a moment need not cost the job
                    if await asyncio.to_thread(self._beat, job_id, watch) not in (*OPEN, "succeeded"):
                        return
            reply = work.result()
            try:
                outcome = {"headers": reply.headers, "media_type": reply.media_type}
                await asyncio.to_thread(self._records.succeed, job_id, reply.content, outcome)
            finally:
                discard(reply.content)
        except CancelledError:
            pass
        except Exception as error:
            if (problem := problem_of(error))["status"] == 500:
                _log.error({"job_id": job_id, "fault": origin(error)})
            with suppress(RefusalError):  # then it will read as interrupted
                await asyncio.to_thread(self._records.end, job_id, "failed", problem)
        finally:
            work.cancel()


def _spliced(head: bytes, content: bytes | Path) -> Iterator[bytes]:
    yield head
    if isinstance(content, bytes):
        yield content
    else:
        with content.open("rb") as file:
            yield from iter(partial(file.read, 2**20), b"")
    yield b"}"
