"""Transactions on SQLite or PostgreSQL. Everything that differs between the two is here."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError, IntegrityError

from glmserve.core.errors import RefusalError, disk_full
from glmserve.store.schema import FORMAT, store_format

SQLITE_FILE = "glmserve.sqlite"
_PRAGMAS = ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
# Writers take turns, so what a transaction has checked still holds when it commits.
_WRITE_LOCKS = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "SELECT pg_advisory_xact_lock(4711)"}
_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "53100")


class Connections:
    def __init__(self, place: Path | str | None) -> None:
        """An SQLite file, a PostgreSQL URL, or None for memory."""
        self._turn: AbstractContextManager[Any]
        if isinstance(place, str):
            url = sql.make_url(place).set(drivername="postgresql+psycopg")
            options: dict[str, Any] = {"pool_pre_ping": True, "connect_args": {"connect_timeout": 5}}
            self._turn = nullcontext()
        else:
            url = sql.URL.create("sqlite", database=None if place is None else str(place))
            options = {"poolclass": sql.StaticPool, "connect_args": {"check_same_thread": False}}
            self._turn = threading.Lock()
        self._engine = sql.create_engine(url, hide_parameters=True, **options)
        self.is_sqlite = not isinstance(place, str)
        with self.reading() as connection:
            for pragma in _PRAGMAS if self.is_sqlite else ():
                connection.exec_driver_sql(f"PRAGMA {pragma}")
        with self.writing() as connection:
            _migrate(connection)

    @contextmanager
    def reading(self) -> Iterator[sql.Connection]:
        try:
            with self._turn, self._engine.begin() as connection:
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            cause = getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", None)
            if cause in _FULL:
                raise disk_full() from None
            detail = f"The store's database cannot be used ({cause or 'no connection'}). Nothing was changed."
            raise RefusalError("store_unavailable", detail) from error

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        with self.reading() as connection:
            connection.exec_driver_sql(_WRITE_LOCKS[connection.dialect.name])
            yield connection

    def erase_log(self) -> None:
        """SQLite's write-ahead log still holds what was deleted. While another program reads it, it must stay."""
        with self.reading() as connection:
            for pragma in ("busy_timeout=50", "wal_checkpoint(TRUNCATE)", _PRAGMAS[0]) if self.is_sqlite else ():
                connection.exec_driver_sql(f"PRAGMA {pragma}")

    def sqlite_size(self) -> int:
        with self.reading() as connection:
            pages = "pragma_page_count, pragma_freelist_count, pragma_page_size"
            return int(connection.scalar(sql.text(f"SELECT (page_count - freelist_count) * page_size FROM {pages}")))

    def close(self) -> None:
        self._engine.dispose()


def _migrate(connection: sql.Connection) -> None:
    is_new = not sql.inspect(connection).has_table(store_format.name)
    version = 0 if is_new else connection.scalar(sql.select(store_format.c.version)) or 0
    if version > FORMAT:
        raise RefusalError("store_unavailable", f"The store has format {version}, which needs a later glmserve.")
    if version < FORMAT:
        from alembic import command, config  # slow to import, and seldom needed

        setup = config.Config(attributes={"connection": connection})
        setup.set_main_option("script_location", "glmserve.store:migrations")
        if version:
            command.stamp(setup, str(version))
        command.upgrade(setup, "head")
