"""The store: records in a SQL database, and large datasets as files beside it."""

import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError

from glmserve.core.errors import RefusalError, listing, quote
from glmserve.schemas.data import Dataset
from glmserve.store.interface import NewDataset, NewModel, unpacked
from glmserve.store.schema import VERSION, aliases, datasets, metadata, models, store_format, tags

# A file that no record names is a failed upload once it is this old. A younger one may be another server's.
_ABANDONED_SECONDS = 3600


class StoreVersionError(Exception):
    """The store was written by a later release."""


class Database:
    def __init__(self, folder: Path | None) -> None:
        """With no `folder` the records are in memory, and large datasets in temporary files. Both go on `close`."""
        self._temporary = folder is None
        self.folder = Path(tempfile.mkdtemp(prefix="glmserve-")) if folder is None else folder.resolve()
        self.scratch, self._files = self.folder / "scratch", self.folder / "datasets"
        for path in (self.folder, self.scratch, self._files):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = sql.URL.create("sqlite", database=None if folder is None else str(self.folder / "glmserve.sqlite"))
        self._engine = sql.create_engine(
            url, poolclass=sql.StaticPool, hide_parameters=True, connect_args={"check_same_thread": False}
        )
        self._connection, self._lock = self._engine.connect(), threading.Lock()
        for pragma in (
            "journal_mode=WAL",
            "synchronous=FULL",
            "foreign_keys=ON",
            "secure_delete=ON",
            "busy_timeout=30000",
        ):
            self._connection.exec_driver_sql(f"PRAGMA {pragma}")
        self._connection.commit()
        self._prepare()

    def _prepare(self) -> None:
        with self._transaction() as connection:
            store_format.create(connection, checkfirst=True)
            version = connection.scalar(sql.select(store_format.c.version))
            if version is None:
                metadata.create_all(connection)
                connection.execute(store_format.insert(), {"version": VERSION})
            elif version != VERSION:
                raise StoreVersionError(
                    f"The store in {self.folder} has format {version}, which needs a later glmserve."
                )
            named = set(connection.scalars(sql.select(datasets.c.id)))
        for path in (*self._files.iterdir(), *self.scratch.iterdir()):
            if path.stem not in named and path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                path.unlink()

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        with self._lock, self._connection.begin():
            yield self._connection

    def close(self) -> None:
        self._connection.close()
        self._engine.dispose()
        if self._temporary:
            shutil.rmtree(self.folder)

    def dataset_path(self, dataset_id: str) -> Path:
        return self._files / f"{dataset_id}.arrow"

    def add(self, dataset: NewDataset | None, model: NewModel | None) -> None:
        with self._transaction() as connection:
            if dataset is not None:
                rows = dataset.rows if isinstance(dataset.rows, bytes) else None
                record = {
                    "id": dataset.about["dataset_id"],
                    "listed": dataset.listed,
                    "about": dataset.about,
                    "rows": rows,
                }
                connection.execute(_ADD_DATASET, record)
            if model is not None:
                ids = {"id": model.about["model_id"], "dataset_id": model.about["dataset_id"]}
                created_at = datetime.fromisoformat(model.about["created_at"]).replace(tzinfo=None)
                try:
                    connection.execute(_ADD_MODEL, {**ids, "created_at": created_at, **model._asdict()})
                except IntegrityError:
                    raise RefusalError(
                        "not_found", "The dataset was deleted while the model was being fitted."
                    ) from None
                for tag in set(model.about["tags"]):
                    connection.execute(tags.insert(), {"tag": tag, "model_id": ids["id"]})

    def dataset(self, dataset_id: str) -> Dataset:
        about: Dataset = self._read(datasets.c.about, dataset_id)
        return about

    def dataset_rows(self, dataset_id: str) -> bytes | Path:
        return self._read(datasets.c.rows, dataset_id) or self.dataset_path(dataset_id)

    def model(self, model_id: str) -> bytes:
        return bytes(self._read(models.c.model, model_id))

    def model_reply(self, model_id: str) -> bytes:
        return unpacked(self._read(models.c.reply, model_id))

    def list_datasets(self, limit: int, cursor: int | None) -> tuple[list[Any], str | None]:
        return self._page(datasets, datasets.c.listed, limit, cursor)

    def list_models(
        self, limit: int, cursor: int | None, tag: str | None, before: datetime | None
    ) -> tuple[list[Any], str | None]:
        shown: sql.ColumnElement[bool] = sql.true()
        if tag is not None:
            shown &= models.c.id.in_(sql.select(tags.c.model_id).where(tags.c.tag == tag))
        if before is not None:
            before = before.replace(year=min(max(before.year, 4), 9996))  # so that no zone takes it out of range
            shown &= models.c.created_at < before.replace(tzinfo=None) - (before.utcoffset() or timedelta())
        return self._page(models, shown, limit, cursor)

    def alias(self, name: str) -> str:
        return str(self._read(aliases.c.model_id, name))

    def set_alias(self, name: str, model_id: str) -> str:
        if name.startswith("model_"):
            raise RefusalError("invalid_request", "An alias cannot begin with 'model_', as the IDs of models do.")
        with self._transaction() as connection:
            found = connection.scalar(sql.select(models.c.id).where(_is_named(models, model_id)))
            if found is None:
                raise _not_found(models, model_id)
            connection.execute(aliases.delete().where(aliases.c.id == name))
            connection.execute(aliases.insert(), {"id": name, "model_id": found})
        return str(found)

    def delete_alias(self, name: str) -> None:
        with self._transaction() as connection:
            if not connection.execute(aliases.delete().where(aliases.c.id == name)).rowcount:
                raise _not_found(aliases, name)

    def delete_dataset(self, dataset_id: str) -> None:
        with self._transaction() as connection:
            if users := connection.scalars(sql.select(models.c.id).where(models.c.dataset_id == dataset_id)).all():
                raise RefusalError(
                    "in_use", f"Models were fitted to this dataset. Delete them first: {listing(users)}."
                )
            if not connection.execute(datasets.delete().where(datasets.c.id == dataset_id)).rowcount:
                raise _not_found(datasets, dataset_id)
        self._erase(dataset_id)

    def delete_model(self, model_id: str) -> None:
        """Data that was sent inline goes with its last model."""
        with self._transaction() as connection:
            if names := connection.scalars(
                sql.select(aliases.c.id).join(models).where(_is_named(models, model_id))
            ).all():
                raise RefusalError("in_use", f"The model has aliases. Switch or delete them first: {listing(names)}.")
            row = connection.execute(
                models.delete().where(models.c.id == model_id).returning(models.c.dataset_id)
            ).first()
            if row is None:
                raise _not_found(models, model_id)
            in_use = sql.exists().where(models.c.dataset_id == row.dataset_id)
            orphan = datasets.delete().where(datasets.c.id == row.dataset_id, ~datasets.c.listed, ~in_use)
            orphaned = connection.execute(orphan).rowcount
        if orphaned:
            self._erase(row.dataset_id)

    def _erase(self, dataset_id: str) -> None:
        self.dataset_path(dataset_id).unlink(missing_ok=True)
        with self._transaction() as connection:  # the write-ahead log still holds a small dataset's rows
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _read(self, column: sql.Column[Any], identifier: str) -> Any:
        with self._transaction() as connection:
            row = connection.execute(sql.select(column).where(_is_named(column.table, identifier))).first()
        if row is None:
            raise _not_found(column.table, identifier)
        return row[0]

    def _page(
        self, table: sql.Table, shown: sql.ColumnElement[bool], limit: int, cursor: int | None
    ) -> tuple[list[Any], str | None]:
        query = sql.select(table.c.serial, table.c.about).where(shown).order_by(table.c.serial.desc()).limit(limit + 1)
        with self._transaction() as connection:
            rows = connection.execute(query if cursor is None else query.where(table.c.serial < cursor)).all()
        return [row.about for row in rows[:limit]], str(rows[limit - 1].serial) if len(rows) > limit else None


_ADD_DATASET, _ADD_MODEL = datasets.insert(), models.insert()


def _is_named(table: sql.Table, identifier: str) -> sql.ColumnElement[bool]:
    """A model answers to its aliases too."""
    if table is not models:
        return table.c.id == identifier
    aliased = sql.select(aliases.c.model_id).where(aliases.c.id == identifier).correlate(None).scalar_subquery()
    return models.c.id == sql.func.coalesce(aliased, identifier)


def _not_found(table: sql.Table, identifier: str) -> RefusalError:
    if table is aliases:
        return RefusalError("not_found", f"There is no alias {quote(identifier)}.")
    kind = table.name.removesuffix("s")
    return RefusalError("not_found", f"There is no {kind} {quote(identifier)}. GET /{table.name} lists them.")
