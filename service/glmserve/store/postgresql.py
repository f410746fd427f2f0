"""What is particular to PostgreSQL: its connections, its limits on each wait, and the lock that writers share."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sql
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.exc import OperationalError

from glmserve.core.errors import RefusalError
from glmserve.store.patience import Deadline, LockedError, milliseconds

Result = TypeVar("Result")

_WRITE_LOCK = 4711
_WRITER, _MIGRATOR = "glmserve writing", "glmserve migrating"
# Between attempts at the lock, a writer looks whether its holder has stalled.
_LOCK_ATTEMPT_SECONDS = 0.25
# These are shares of the time that a call has. The server gives up on a statement before this side gives up on the
# server, and a stalled writer loses the lock while those behind it still have time to write.
_STATEMENT_SHARE, _STALL_SHARE = 0.9, 0.5
# Between its statements a migration may work a whole model out again.
_MIGRATION_STALL_SECONDS = 300
# An SQL_ASCII database keeps whatever bytes it is sent, so it too can hold any text.
_ENCODINGS = ("UTF8", "SQL_ASCII")

# The limits last for one transaction, so they leave the URL's `options` alone and pass through a pooler.
_SET_LIMITS = sql.text("""
    SELECT set_config('statement_timeout', :statement, true),
        set_config('idle_in_transaction_session_timeout', :stall, true)
""")
_TRY_LOCK = sql.text(f"SELECT pg_try_advisory_xact_lock({_WRITE_LOCK}), set_config('application_name', :name, true)")
# None of the server's own limits ends a session whose client stopped halfway through sending or reading a statement.
_END_STALLED_WRITER = sql.text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = {_WRITE_LOCK} AND granted AND datname = current_database()
        AND usename = current_user AND application_name = '{_WRITER}' AND wait_event_type = 'Client'
        AND state_change < clock_timestamp() - make_interval(secs => :seconds)
""")

# The pool connects and pings by itself, so the deadline cannot reach those waits as an argument.
_deadline: ContextVar[Deadline] = ContextVar("deadline")


class _BoundedConnection(psycopg.Connection[Any]):
    """A frozen server's kernel still acknowledges packets, so only this side can end the wait for it."""

    def wait(self, gen: PQGen[Result], *arguments: Any, **options: Any) -> Result:
        return super().wait(self._until(_deadline.get(), gen), *arguments, **options)

    def _until(self, deadline: Deadline, exchange: PQGen[Result]) -> PQGen[Result]:
        """psycopg resumes an exchange ten times a second, even when the socket is silent."""
        try:
            awaited = next(exchange)
            while deadline.remaining:
                awaited = exchange.send((yield awaited))
        except StopIteration as end:
            result: Result = end.value
            return result
        self.close()
        raise psycopg.OperationalError("it did not answer in time")


class Postgresql:
    n_connections = 15
    remedy = "Check the URL in `store`, and give glmserve a database or schema of its own in which it may make tables."

    def __init__(self, url: str, seconds: float) -> None:
        """libpq reads the URL, so it may name several hosts."""
        try:
            given = conninfo_to_dict(url)
        except psycopg.ProgrammingError:  # Its text may quote the password.
            remedy = "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded."
            raise RefusalError("store_unavailable", f"The URL in `store` cannot be read. {remedy}") from None
        # A silent host must leave time for the next, and one name may stand for two addresses.
        seconds_each = seconds / max(len(str(given.get("host", "")).split(",")), 2)
        self._parameters: dict[str, Any] = {"connect_timeout": max(int(seconds_each), 1), **given}
        self._parameters["client_encoding"] = "UTF8"
        self._seconds = seconds
        self.engine = sql.create_engine(
            "postgresql+psycopg://", hide_parameters=True, pool_pre_ping=True, max_overflow=self.n_connections
        )
        sql.event.listen(self.engine, "do_connect", self._new_connection)

    @contextmanager
    def connect(self, deadline: Deadline) -> Iterator[sql.Connection]:
        previous = _deadline.set(deadline)
        try:
            with self.engine.connect() as connection:
                statement = milliseconds(_STATEMENT_SHARE * deadline.remaining)
                stall = milliseconds(_STALL_SHARE * self._seconds)
                connection.execute(_SET_LIMITS, {"statement": str(statement), "stall": str(stall)})
                yield connection
        finally:
            _deadline.reset(previous)

    def prepare(self, connection: sql.Connection) -> None:
        """Each transaction sets what it needs."""

    def check_new_store(self, connection: sql.Connection) -> None:
        if (encoding := connection.scalar(sql.text("SHOW server_encoding"))) not in _ENCODINGS:
            remedy = "Make one with `createdb --encoding UTF8 --template template0`."
            raise RefusalError("store_unavailable", f"A database in {encoding} cannot hold every name. {remedy}")

    def lock(self, connection: sql.Connection, *, is_migration: bool) -> None:
        if is_migration:
            stall = milliseconds(_MIGRATION_STALL_SECONDS)
            connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {stall}")
        if connection.scalar(_TRY_LOCK, {"name": _MIGRATOR if is_migration else _WRITER}):
            return
        connection.execute(_END_STALLED_WRITER, {"seconds": _STALL_SHARE * self._seconds})
        seconds = min(_LOCK_ATTEMPT_SECONDS, _deadline.get().remaining / 2)
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = {milliseconds(seconds)}")
        try:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
        except OperationalError as error:
            if isinstance(error.orig, psycopg.errors.LockNotAvailable):
                raise LockedError from None
            raise
        connection.exec_driver_sql("SET LOCAL lock_timeout TO DEFAULT")

    def _new_connection(self, _dialect: object, _record: object, _arguments: object, options: dict[str, Any]) -> Any:
        """A thread connects, since psycopg bounds neither the look-up of a name nor the sum over several hosts."""
        attempt: Future[_BoundedConnection] = Future()

        def connect() -> None:
            try:
                attempt.set_result(_BoundedConnection.connect(**options | self._parameters))
            except Exception as error:
                attempt.set_exception(error)

        threading.Thread(target=connect, name="glmserve-connect", daemon=True).start()
        try:
            return attempt.result(_deadline.get().remaining)
        except TimeoutError:
            attempt.add_done_callback(lambda late: None if late.exception() else late.result().close())
            raise psycopg.OperationalError("it did not accept a connection in time") from None
