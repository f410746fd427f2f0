"""The store: records in a SQL database, and large datasets as files beside it."""

import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError

from glmserve.core.errors import CancelledError, RefusalError, damaged, listing, quote
from glmserve.schemas.aliases import Alias
from glmserve.schemas.data import Dataset
from glmserve.settings import Settings
from glmserve.store.connections import SQLITE_FILE, Connections
from glmserve.store.folder import Folder
from glmserve.store.interface import NewDataset, NewModel, Receipt, RepeatedKeyError, is_model_id, unpacked
from glmserve.store.jobs import update_open
from glmserve.store.schema import aliases, dataset_tags, datasets, idempotency_keys, jobs, models, store_format, tags

Page = tuple[list[Any], str | None]

_ADD_DATASET, _ADD_MODEL = datasets.insert(), models.insert()
_log = logging.getLogger("glmserve.store")


class Selection(NamedTuple):
    """The models or datasets that have all of some tags, and were made before some time."""

    tags: Sequence[str] = ()
    before: datetime | None = None

    def of(self, table: sql.Table) -> sql.ColumnElement[bool]:
        tag, owner = (tags if table is models else dataset_tags).c
        chosen = sql.and_(sql.true(), *(table.c.id.in_(sql.select(owner).where(tag == own)) for own in self.tags))
        if self.before is None:
            return chosen
        before = self.before.replace(year=min(max(self.before.year, 4), 9996))  # so that no zone takes it out of range
        return chosen & (table.c.created_at < before.replace(tzinfo=None) - (before.utcoffset() or timedelta()))


class Database:
    def __init__(self, settings: Settings) -> None:
        place = settings.store.get_secret_value()
        in_memory = place == "memory"
        self.folder = Folder(None if in_memory else settings.data_dir)
        self._unsettled: set[str] = set()
        self._most_bytes = settings.max_memory_store_size if in_memory else None
        try:
            self.connections = Connections(
                None if in_memory else self.folder.path / SQLITE_FILE if place == "sqlite" else place,
                settings.store_seconds,
            )
        except BaseException:
            self.folder.close()
            raise
        self.tidy()

    def tidy(self) -> None:
        self.folder.sweep(self._is_recorded)
        for identifier in self._unsettled.copy():
            self.settle(identifier)
        with self.folder.using_reserve():
            self.connections.erase_log()

    def close(self) -> None:
        for identifier in self.folder.marked():
            with suppress(RefusalError):
                self.settle(identifier)
        self.connections.close()
        self.folder.close()

    def admit(self, size: int) -> None:
        """Refuse further bytes that would take the memory store past its bound."""
        if self._most_bytes and size + self.size() > self._most_bytes:
            bound = f"`max_memory_store_size`, {self._most_bytes.human_readable()}"
            raise RefusalError("store_full", f"The store would exceed its {bound}. Delete models, datasets or jobs.")

    def size(self) -> int:
        """In bytes: the database, and the files of datasets and results."""
        if self.connections.is_sqlite:
            return self.connections.sqlite_size() + self.folder.size()
        with self.connections.reading() as connection:
            return int(connection.scalar(sql.text("SELECT pg_database_size(current_database())"))) + self.folder.size()

    def ping(self) -> None:
        with self.connections.reading() as connection:
            connection.execute(sql.select(store_format))

    def has(self, identifier: str) -> bool:
        """Whether a model or a dataset of this ID is stored. Under the write lock no earlier commit is still open."""
        table = models if is_model_id(identifier) else datasets
        with self.connections.writing() as connection:
            return bool(connection.scalar(sql.select(sql.exists().where(table.c.id == identifier))))

    def dataset_path(self, dataset_id: str) -> Path:
        return self.folder.mark(dataset_id)

    def settle(self, identifier: str) -> None:
        """Remove a file that `dataset_path` gave out, unless a record names it."""
        self._unsettled.add(identifier)  # should the database be away, `tidy` tries again
        self.folder.settle(identifier, keep=self._is_recorded(identifier))
        self._unsettled.discard(identifier)

    def add(self, dataset: NewDataset | None, model: NewModel | None, receipt: Receipt) -> None:
        rows = dataset.rows if dataset is not None and isinstance(dataset.rows, bytes) else None
        self.admit(len(rows or b"") + (0 if model is None else len(model.reply) + len(model.model)))
        made: dict[str, str] = {}
        with self.connections.writing() as connection:
            if dataset is not None:
                made = {"dataset_id": dataset.about["dataset_id"]}
                record = {"id": made["dataset_id"], "listed": dataset.listed, "about": dataset.about, "rows": rows}
                connection.execute(_ADD_DATASET, record | {"created_at": _in_utc(dataset.about["created_at"])})
                for tag in set(dataset.about.get("tags", ())):
                    connection.execute(dataset_tags.insert(), {"tag": tag, **made})
            if model is not None:
                made = {"model_id": model.about["model_id"]}
                _add_model(connection, model)
            if receipt.key is not None:
                try:
                    connection.execute(
                        idempotency_keys.insert(), {"id": receipt.key, "fingerprint": receipt.fingerprint, **made}
                    )
                except IntegrityError:
                    raise RepeatedKeyError from None
            ending = {} if model is None else {"status": "succeeded", "progress": 1, **made}
            if receipt.job_id and not update_open(connection, receipt.job_id, **ending):
                raise CancelledError

    def made_with(self, receipt: Receipt) -> str | None:
        keys = idempotency_keys.c
        with self.connections.reading() as connection:
            row = connection.execute(idempotency_keys.select().where(keys.id == receipt.key)).first()
        if row is not None and row.fingerprint != receipt.fingerprint:
            problem = "This `Idempotency-Key` came before with another request."
            raise RefusalError("invalid_request", f"{problem} Give each request a key of its own.")
        if row is not None and row.model_id and receipt.job_id:  # so that the job goes with the model
            with self.connections.writing() as connection:
                update_open(connection, receipt.job_id, status="succeeded", progress=1, model_id=row.model_id)
        return None if row is None else str(row.model_id or row.dataset_id)

    def dataset(self, dataset_id: str) -> Dataset:
        (text,) = self._read(datasets, dataset_id, _about(datasets))
        if (about := _parsed(text)) is None:
            raise damaged("dataset", dataset_id)
        return Dataset(**about)  # type: ignore[typeddict-item, no-any-return]

    def dataset_rows(self, dataset_id: str) -> bytes | Path:
        (rows,) = self._read(datasets, dataset_id, datasets.c.rows)
        return self.folder.file(dataset_id) if rows is None else rows

    def model_id(self, name: str) -> str:
        return str(self._read(models, name, models.c.id)[0])

    def model(self, model_id: str) -> bytes:
        stored, checksum = self._read(models, model_id, models.c.model, models.c.checksum)
        if not isinstance(stored, bytes) or checksum not in (None, zlib.crc32(stored)):
            raise damaged("model", model_id)
        return stored

    def model_reply(self, model_id: str) -> bytes:
        (stored,) = self._read(models, model_id, models.c.reply)
        try:
            return unpacked(stored)
        except (OSError, ValueError, TypeError, OverflowError, MemoryError):
            raise damaged("model", model_id) from None

    def list_datasets(self, limit: int, cursor: int | None, selection: Selection) -> Page:
        return self._page(datasets, datasets.c.listed & selection.of(datasets), limit, cursor)

    def list_models(self, limit: int, cursor: int | None, selection: Selection) -> Page:
        return self._page(models, selection.of(models), limit, cursor)

    def list_aliases(self, limit: int, after: str | None) -> Page:
        query = aliases.select().where(aliases.c.id > (after or "")).order_by(aliases.c.id).limit(limit + 1)
        with self.connections.reading() as connection:
            found = [Alias(name=row.id, model_id=row.model_id) for row in connection.execute(query)]
        return found[:limit], found[limit - 1]["name"] if len(found) > limit else None

    def alias(self, name: str) -> str:
        return str(self._read(aliases, name, aliases.c.model_id)[0])

    def set_alias(self, name: str, model_id: str) -> str:
        if is_model_id(name):
            raise RefusalError("invalid_request", "An alias cannot begin with 'model_', as the IDs of models do.")
        self.admit(0)
        with self.connections.writing() as connection:
            found = connection.scalar(sql.select(models.c.id).where(_is_named(models, model_id)))
            if found is None:
                raise _not_found(models, model_id)
            connection.execute(aliases.delete().where(aliases.c.id == name))
            connection.execute(aliases.insert(), {"id": name, "model_id": found})
        return str(found)

    def delete_alias(self, name: str) -> None:
        with self.deleting() as (connection, _):
            if not connection.execute(aliases.delete().where(aliases.c.id == name)).rowcount:
                raise _not_found(aliases, name)

    def delete_dataset(self, dataset_id: str) -> None:
        with self.deleting() as (connection, doom):
            if users := connection.scalars(sql.select(models.c.id).where(models.c.dataset_id == dataset_id)).all():
                raise RefusalError(
                    "in_use", f"Models were fitted to this dataset. Delete them first: {listing(users)}."
                )
            if not connection.execute(datasets.delete().where(datasets.c.id == dataset_id)).rowcount:
                raise _not_found(datasets, dataset_id)
            doom(dataset_id)

    def delete_model(self, model_id: str) -> None:
        with self.deleting() as (connection, doom):
            if names := connection.scalars(
                sql.select(aliases.c.id).join(models).where(_is_named(models, model_id))
            ).all():
                raise RefusalError("in_use", f"The model has aliases. Switch or delete them first: {listing(names)}.")
            if connection.scalar(sql.select(models.c.id).where(models.c.id == model_id)) is None:
                raise _not_found(models, model_id)
            for dataset_id in delete_models(connection, [model_id]):
                doom(dataset_id)

    @contextmanager
    def deleting(self) -> Iterator[tuple[sql.Connection, Callable[[str], None]]]:
        """A transaction that works on a full disk, and a function that takes the IDs whose files go with it."""
        doomed: list[str] = []
        with self.folder.using_reserve():
            with self.connections.writing() as connection:
                yield connection, doomed.append
                for identifier in doomed:
                    self.folder.mark(identifier)
            for identifier in doomed:
                self.folder.settle(identifier, keep=False)
            self.connections.erase_log()

    def _is_recorded(self, identifier: str) -> bool:
        found = sql.exists().where(datasets.c.id == identifier)
        result = sql.exists().where(jobs.c.id == identifier, jobs.c.status == "succeeded")
        with self.connections.writing() as connection:  # The lock waits out a commit that is still on its way.
            return bool(connection.scalar(sql.select(found | result)))

    def _read(self, table: sql.Table, identifier: str, *columns: sql.ColumnElement[Any]) -> Sequence[Any]:
        with self.connections.reading() as connection:
            row = connection.execute(sql.select(*columns).where(_is_named(table, identifier))).first()
        if row is None:
            raise _not_found(table, identifier)
        return row

    def _page(self, table: sql.Table, shown: sql.ColumnElement[bool], limit: int, cursor: int | None) -> Page:
        query = sql.select(table.c.serial, table.c.id, _about(table)).where(shown)
        query = query if cursor is None else query.where(table.c.serial < min(cursor, 2**31 - 1))
        with self.connections.reading() as connection:
            rows = connection.execute(query.order_by(table.c.serial.desc()).limit(limit + 1)).all()
        items = []
        for _, identifier, text in rows[:limit]:
            if (about := _parsed(text)) is None:
                _log.warning("The record %s is damaged, and is left out of the list.", identifier)
            else:
                items.append(about)
        return items, str(rows[limit - 1].serial) if len(rows) > limit else None


def _add_model(connection: sql.Connection, model: NewModel) -> None:
    about = model.about
    record = {
        "id": about["model_id"],
        "dataset_id": about["dataset_id"],
        "created_at": _in_utc(about["created_at"]),
        "checksum": zlib.crc32(model.model),
    }
    try:
        connection.execute(_ADD_MODEL, record | model._asdict())
    except IntegrityError:
        raise RefusalError("not_found", "The dataset was deleted while the model was being fitted.") from None
    for tag in set(about["tags"]):
        connection.execute(tags.insert(), {"tag": tag, "model_id": about["model_id"]})


def _in_utc(moment: str) -> datetime:
    return datetime.fromisoformat(moment).replace(tzinfo=None)


def delete_models(connection: sql.Connection, model_ids: Sequence[str]) -> Sequence[str]:
    """Data that was sent inline goes with its last model. Returns the IDs of such datasets."""
    their_data = connection.scalars(sql.select(models.c.dataset_id).where(models.c.id.in_(model_ids))).all()
    connection.execute(models.delete().where(models.c.id.in_(model_ids)))
    in_use = sql.exists().where(models.c.dataset_id == datasets.c.id)
    is_orphan = datasets.c.id.in_(their_data) & ~datasets.c.listed & ~in_use
    orphans = connection.scalars(sql.select(datasets.c.id).where(is_orphan)).all()
    connection.execute(datasets.delete().where(datasets.c.id.in_(orphans)))
    return orphans


def _about(table: sql.Table) -> sql.ColumnElement[Any]:
    """As text, so that one record that cannot be parsed does not fail the query."""
    return sql.cast(table.c.about, sql.Text)


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        about = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return about if isinstance(about, dict) and "created_at" in about else None


def _is_named(table: sql.Table, identifier: str) -> sql.ColumnElement[bool]:
    """A model answers to its aliases too."""
    if table is not models:
        return table.c.id == identifier
    aliased = sql.select(aliases.c.model_id).where(aliases.c.id == identifier).correlate(None).scalar_subquery()
    return models.c.id == sql.func.coalesce(aliased, sql.literal(identifier, models.c.id.type))


def _not_found(table: sql.Table, identifier: str) -> RefusalError:
    kind = "alias" if table is aliases else table.name.removesuffix("s")
    return RefusalError("not_found", f"There is no {kind} {quote(identifier)}. GET /{table.name} lists them.")
