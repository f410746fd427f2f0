"""The records of jobs. Only the server that owns a job runs it, but any server can read or cancel it."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sql

from glmserve.core.errors import RefusalError, quote
from glmserve.schemas.jobs import OPEN, JobStatus
from glmserve.store.folder import make_durable
from glmserve.store.interface import new_id
from glmserve.store.schema import jobs

if TYPE_CHECKING:
    from glmserve.store.database import Database


class JobRecord(NamedTuple):
    id: str
    owner: str
    status: JobStatus
    progress: float
    model_id: str | None
    outcome: Any


def _utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def update_open(connection: sql.Connection, job_id: str, **values: Any) -> bool:
    """False if the job has already ended, as when it was cancelled."""
    change = jobs.update().where(jobs.c.id == job_id, jobs.c.status.in_(OPEN)).values(changed_at=_utc_now(), **values)
    return bool(connection.execute(change).rowcount)


class JobRecords:
    def __init__(self, store: "Database") -> None:
        self._store, self._connections, self._folder = store, store.connections, store.folder

    def create(self) -> JobRecord:
        record = JobRecord(new_id("job"), self._folder.owner, "queued", 0.0, None, None)
        self._store.admit(0)
        with self._connections.writing() as connection:
            connection.execute(jobs.insert(), {**record._asdict(), "changed_at": _utc_now()})
        return record

    def read(self, job_id: str) -> JobRecord:
        with self._connections.reading() as connection:
            row = connection.execute(sql.select(*jobs.c[JobRecord._fields]).where(jobs.c.id == job_id)).first()
        if row is None:
            raise RefusalError("not_found", f"There is no job {quote(job_id)}. It may have expired, or been deleted.")
        return JobRecord(*row)

    def advance(self, job_id: str, progress: float) -> None:
        with self._connections.writing() as connection:
            update_open(connection, job_id, status="running", progress=progress)

    def end(self, job_id: str, status: JobStatus, outcome: Any = None) -> bool:
        done = {"progress": 1.0} if status == "succeeded" else {}
        with self._folder.using_reserve(), self._connections.writing() as connection:
            return update_open(connection, job_id, status=status, outcome=outcome, **done)

    def succeed(self, job_id: str, content: bytes | Path, outcome: dict[str, Any]) -> None:
        """A fit has already ended its job, in the transaction that stored its model."""
        if self.read(job_id).status not in OPEN:
            return
        path, kept = self._folder.mark(job_id), False
        try:
            if isinstance(content, Path):
                content.replace(path)
            else:
                path.write_bytes(content)
            make_durable(path)
            self._store.admit(0)
            kept = self.end(job_id, "succeeded", outcome)
        finally:
            self._folder.settle(job_id, keep=kept)

    def delete(self, job_id: str) -> None:
        with self._store.deleting() as (connection, doom):
            if connection.execute(jobs.delete().where(jobs.c.id == job_id)).rowcount:
                doom(job_id)

    def expire(self, age: timedelta) -> None:
        with self._connections.reading() as connection:
            old = connection.execute(jobs.select().where(jobs.c.changed_at < _utc_now() - age)).all()
        for job in old:
            if job.status not in OPEN or not self._folder.is_alive(job.owner):
                self.delete(job.id)
