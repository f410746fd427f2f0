"""Transactions on SQLite or PostgreSQL, each of which ends by a deadline."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError, IntegrityError

from glmserve.core.errors import RefusalError, disk_full
from glmserve.store import sqlite
from glmserve.store.migrating import migrate, stored_format
from glmserve.store.patience import Breaker, Deadline, LockedError, NoAnswerError, holding
from glmserve.store.schema import FORMAT

SQLITE_FILE = "glmserve.sqlite"
_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "53100")
_SILENT, _LOCKED = "no answer within `store_seconds`", "other writers have held it for `store_seconds`"
# A migration may rewrite every model, and the servers that start beside it wait as long.
_MIGRATION_SECONDS = 6 * 3600
# Between its attempts at the lock a writer leaves the connection to readers.
_PAUSE_SECONDS = 0.005
# With less than this share of its time left a writer gives up, since running out would look like a silent database.
_LAST_ATTEMPT_SHARE = 0.1
# A connection that fails sooner than this holds no thread for long, so further calls may as well try.
_SLOW_FAILURE_SECONDS = 1.0


class UnknownOutcomeError(RefusalError):
    """A commit was not confirmed. It may yet take effect, but not once a later `writing` has begun."""


class _Backend(Protocol):
    engine: sql.Engine
    n_connections: int
    remedy: str

    def connect(self, deadline: Deadline) -> AbstractContextManager[sql.Connection]:
        """Gives a connection whose waits end by the deadline. What it has not committed is rolled back."""

    def prepare(self, connection: sql.Connection) -> None:
        """Runs once, before any other use of the database."""

    def check_new_store(self, connection: sql.Connection) -> None:
        """Refuses a database that is unfit to hold a store."""

    def lock(self, connection: sql.Connection, *, is_migration: bool) -> None:
        """Takes the write lock until the transaction ends, or raises `LockedError` after a short wait."""


class Connections:
    def __init__(self, place: Path | str | None, seconds: float) -> None:
        """`place` is an SQLite file, a PostgreSQL URL, or None for memory. `seconds` bounds each transaction."""
        self._backend: _Backend
        if isinstance(place, str):
            from glmserve.store.postgresql import Postgresql  # Its driver is an optional extra.

            self._backend = Postgresql(place, seconds)
        else:
            self._backend = sqlite.Sqlite(place)
        self.is_sqlite, self._seconds = not isinstance(place, str), seconds
        self._connection_turns = threading.Semaphore(self._backend.n_connections)
        # Writers queue here first, or those that wait for another server's lock would take every connection.
        self._writing_turn = threading.Semaphore()
        self._silence, self._lockout = Breaker(), Breaker()
        try:
            self._open()
        except RefusalError as refusal:
            self.close()
            if not isinstance(error := refusal.__cause__, DBAPIError):
                raise
            # Only the operator sees this, so it may name hosts and tables.
            cause = str(error.orig).partition("\n")[0].rstrip(".")
            raise RefusalError(refusal.code, f"The store cannot be opened: {cause}. {self._backend.remedy}") from None

    @contextmanager
    def reading(self) -> Iterator[sql.Connection]:
        deadline = Deadline(self._seconds)
        with self._refusing(deadline), ExitStack() as held:
            with self._silence.admitting(_unavailable(_SILENT)):
                connection = self._connected(held, deadline)
            yield connection
            connection.commit()

    def writing(self) -> AbstractContextManager[sql.Connection]:
        """Writers take turns, so what a transaction has checked still holds when it commits."""
        return self._writing(Deadline(self._seconds))

    def erase_log(self) -> None:
        """SQLite's write-ahead log still holds what was deleted. While another program reads it, it must stay."""
        if self.is_sqlite:
            with self.reading() as connection:
                sqlite.erase_log(connection)

    def sqlite_size(self) -> int:
        with self.reading() as connection:
            pages = "pragma_page_count, pragma_freelist_count, pragma_page_size"
            return int(connection.scalar(sql.text(f"SELECT (page_count - freelist_count) * page_size FROM {pages}")))

    def close(self) -> None:
        self._backend.engine.dispose()

    def _open(self) -> None:
        with self.reading() as connection:
            self._backend.prepare(connection)
            if not (version := stored_format(connection)):
                self._backend.check_new_store(connection)
        if version < FORMAT:
            if version:
                logging.getLogger("glmserve.store").info("Migrating the store from format %d to %d.", version, FORMAT)
            with self._writing(Deadline(_MIGRATION_SECONDS), is_migration=True) as connection:
                migrate(connection)

    @contextmanager
    def _writing(self, deadline: Deadline, *, is_migration: bool = False) -> Iterator[sql.Connection]:
        with self._refusing(deadline), ExitStack() as held:
            with self._silence.admitting(_unavailable(_SILENT)), self._lockout.admitting(_unavailable(_LOCKED)):
                held.enter_context(holding(self._writing_turn, deadline, LockedError))
                connection = self._locked(held, deadline, is_migration)
            yield connection
            with self._refusing(deadline, is_commit=True):
                connection.commit()

    def _locked(self, held: ExitStack, deadline: Deadline, is_migration: bool) -> sql.Connection:
        while deadline.remaining > _LAST_ATTEMPT_SHARE * self._seconds:
            with suppress(LockedError), ExitStack() as attempt:
                connection = self._connected(attempt, deadline)
                self._backend.lock(connection, is_migration=is_migration)
                self._lockout.reset()
                held.push(attempt.pop_all())
                return connection
            time.sleep(_PAUSE_SECONDS)
        raise LockedError

    def _connected(self, held: ExitStack, deadline: Deadline) -> sql.Connection:
        held.enter_context(holding(self._connection_turns, deadline, NoAnswerError))
        connection = held.enter_context(self._backend.connect(deadline))
        self._silence.reset()
        return connection

    @contextmanager
    def _refusing(self, deadline: Deadline, *, is_commit: bool = False) -> Iterator[None]:
        """Turns the database's failures into refusals, and trips the breaker of a wait that ran out."""
        try:
            yield
        except LockedError:
            self._lockout.trip()
            raise _unavailable(_LOCKED) from None
        except NoAnswerError:
            self._silence.trip()
            raise _unavailable(_SILENT) from None
        except IntegrityError:
            raise
        except DBAPIError as error:
            cause = getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", None)
            if cause in _FULL:
                raise disk_full() from None
            if cause is None and deadline.elapsed >= min(_SLOW_FAILURE_SECONDS, self._seconds):
                self._silence.trip()
            cause = cause or ("no connection" if deadline.remaining else _SILENT)
            if is_commit:
                advice = "It may or may not have been made, so look, or send it again with the same `Idempotency-Key`."
                detail = f"The store's database did not confirm the change ({cause}). {advice}"
                raise UnknownOutcomeError("store_unavailable", detail) from error
            raise _unavailable(cause) from error


def _unavailable(cause: str) -> RefusalError:
    return RefusalError("store_unavailable", f"The store's database cannot be used ({cause}). Nothing was changed.")
