"""What is particular to SQLite: one connection for the process, and a file that other processes may lock."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.exc import OperationalError

from glmserve.core.errors import RefusalError
from glmserve.store.patience import Deadline, LockedError, milliseconds
from glmserve.store.privacy import create_private, make_private

# Pragmas can be read as tables from this version on.
_OLDEST_VERSION = (3, 16)
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
# Readers share the connection, so it waits for another process's lock only briefly at a time.
_LOCK_ATTEMPT_SECONDS = 0.05


class Sqlite:
    n_connections = 1
    remedy = "Check that this user can write to the data folder, and that no other program has the database locked."

    def __init__(self, file: Path | None) -> None:
        """With no `file` the database is in memory."""
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            remedy = f"Use a Python with SQLite {'.'.join(map(str, _OLDEST_VERSION))} or later, or a PostgreSQL store."
            raise RefusalError("store_unavailable", f"SQLite {sqlite3.sqlite_version} is too old. {remedy}")
        if file is not None:
            create_private(file)  # SQLite gives the files that it adds the mode of this one.
            make_private(*file.parent.glob(f"{file.name}*"))
        self.engine = sql.create_engine(
            sql.URL.create("sqlite", database=None if file is None else str(file)),
            hide_parameters=True,
            poolclass=sql.StaticPool,
            connect_args={"check_same_thread": False},
        )

    @contextmanager
    def connect(self, deadline: Deadline) -> Iterator[sql.Connection]:
        with self.engine.connect() as connection:
            _wait_at_most(connection, deadline.remaining)
            yield connection

    def prepare(self, connection: sql.Connection) -> None:
        for pragma in _PRAGMAS:
            connection.exec_driver_sql(f"PRAGMA {pragma}")

    def check_new_store(self, connection: sql.Connection) -> None:
        """Any SQLite database will do."""

    def lock(self, connection: sql.Connection, *, is_migration: bool) -> None:
        _wait_at_most(connection, _LOCK_ATTEMPT_SECONDS)
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        except OperationalError as error:
            if getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise LockedError from None
            raise


def erase_log(connection: sql.Connection) -> None:
    _wait_at_most(connection, _LOCK_ATTEMPT_SECONDS)
    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _wait_at_most(connection: sql.Connection, seconds: float) -> None:
    """It goes straight to the driver, since SQLAlchemy would compile and cache each value."""
    cursor = connection.connection.cursor()
    cursor.execute(f"PRAGMA busy_timeout={milliseconds(seconds)}")
    cursor.close()
