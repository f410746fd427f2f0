"""The records of jobs. Only the server that owns a job runs it, but any server can read or cancel it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sql

from glmserve.core.errors import RefusalError, quote
from glmserve.schemas.jobs import OPEN, JobStatus
from glmserve.store.folder import make_durable
from glmserve.store.schema import jobs

if TYPE_CHECKING:
    from glmserve.store.database import Database


_EPOCH = datetime(1970, 1, 1)


class JobRecord(NamedTuple):
    id: str
    owner: str
    status: JobStatus
    progress: float
    model_id: str | None
    outcome: Any
    created_at: datetime
    route: str | None
    key_name: str | None


def _utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def update_open(connection: sql.Connection, job_id: str, **values: Any) -> bool:
    """False if the job has already ended, as when it was cancelled."""
    change = jobs.update().where(jobs.c.id == job_id, jobs.c.status.in_(OPEN)).values(changed_at=_utc_now(), **values)
    return bool(connection.execute(change).rowcount)


class JobRecords:
    def __init__(self, store: "Database") -> None:
        self._store, self._connections, self._folder = store, store.connections, store.folder

    def create(self, job_id: str, route: str, key_name: str | None) -> JobRecord:
        record = JobRecord(job_id, self._folder.owner, "queued", 0.0, None, None, _utc_now(), route, key_name)
        self._store.admit(0)
        with self._connections.writing() as connection:
            connection.execute(jobs.insert(), {**record._asdict(), "changed_at": record.created_at})
        return record

    def read(self, job_id: str) -> JobRecord:
        with self._connections.reading() as connection:
            row = connection.execute(sql.select(*jobs.c[JobRecord._fields]).where(jobs.c.id == job_id)).first()
        if row is None:
            raise RefusalError("not_found", f"There is no job {quote(job_id)}. It may have expired, or been deleted.")
        return JobRecord(*row)

    def page(self, statuses: Sequence[JobStatus], limit: int, cursor: str | None) -> tuple[list[JobRecord], str | None]:
        """Newest first. A cursor is the last job's time and ID."""
        query = sql.select(*jobs.c[JobRecord._fields]).where(jobs.c.status.in_(statuses) if statuses else sql.true())
        if cursor is not None:
            microseconds, _, job_id = cursor.partition("-")
            moment = _EPOCH + timedelta(microseconds=int(microseconds))
            query = query.where((jobs.c.created_at < moment) | ((jobs.c.created_at == moment) & (jobs.c.id < job_id)))
        with self._connections.reading() as connection:
            rows = connection.execute(query.order_by(jobs.c.created_at.desc(), jobs.c.id.desc()).limit(limit + 1))
            records = [JobRecord(*row) for row in rows]
        if len(records) <= limit:
            return records, None
        last = records[limit - 1]
        return records[:limit], f"{(last.created_at - _EPOCH) // timedelta(microseconds=1)}-{last.id}"

    def advance(self, shares: Mapping[str, float | None]) -> set[str]:
        """Records the progress of the jobs that have begun. Returns those that nobody wants any longer."""
        with self._connections.reading() as connection:
            query = sql.select(jobs.c.id, jobs.c.status, jobs.c.progress).where(jobs.c.id.in_(shares))
            wanted = [row for row in connection.execute(query) if row.status != "cancelled"]
        moved = [
            row.id
            for row in wanted
            if row.status in OPEN and shares[row.id] is not None and row[1:] != ("running", shares[row.id])
        ]
        if moved:
            with self._connections.writing() as connection:
                for job_id in moved:
                    update_open(connection, job_id, status="running", progress=shares[job_id])
        return {*shares} - {row.id for row in wanted}

    def end_orphans(self, outcome: Any) -> None:
        """The open jobs of servers that have gone."""
        with self._connections.reading() as connection:
            rows = connection.execute(sql.select(jobs.c.id, jobs.c.owner).where(jobs.c.status.in_(OPEN))).all()
        gone = {owner for owner in {row.owner for row in rows} if not self._folder.is_alive(owner)}
        for row in rows:
            if row.owner in gone:
                self.end(row.id, "failed", outcome)

    def end(self, job_id: str, status: JobStatus, outcome: Any = None) -> bool:
        done = {"progress": 1.0} if status == "succeeded" else {}
        with self._folder.using_reserve(), self._connections.writing() as connection:
            return update_open(connection, job_id, status=status, outcome=outcome, **done)

    def put_result(self, job_id: str, content: bytes | Path) -> None:
        """The file stays marked until the store settles it."""
        path = self._folder.mark(job_id)
        if isinstance(content, Path):
            content.replace(path)
        else:
            path.write_bytes(content)
        make_durable(path)
        self._store.admit(0)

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
