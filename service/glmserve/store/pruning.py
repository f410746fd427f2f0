"""Deleting many models or datasets at once, by age and tag."""

import sqlalchemy as sql

from glmserve.schemas.service import Pruned
from glmserve.store.database import Database, Selection, delete_models
from glmserve.store.schema import aliases, datasets, models

# Each transaction deletes so many, so that other writers get their turns.
_BATCH = 200


def prune_models(store: Database, selection: Selection) -> Pruned:
    """A model that has an alias is spared."""
    is_aliased = sql.exists().where(aliases.c.model_id == models.c.id)
    return _prune(store, models, selection.of(models), is_aliased)


def prune_datasets(store: Database, selection: Selection) -> Pruned:
    """A dataset that has models is spared."""
    has_models = sql.exists().where(models.c.dataset_id == datasets.c.id)
    return _prune(store, datasets, selection.of(datasets) & datasets.c.listed, has_models)


def _prune(
    store: Database, table: sql.Table, chosen: sql.ColumnElement[bool], in_use: sql.ColumnElement[bool]
) -> Pruned:
    deleted: list[str] = []
    while True:
        with store.deleting() as (connection, doom):
            batch = connection.scalars(sql.select(table.c.id).where(chosen, ~in_use).limit(_BATCH)).all()
            if table is models:
                with_files = delete_models(connection, batch)
            else:
                connection.execute(datasets.delete().where(datasets.c.id.in_(with_files := batch)))
            for dataset_id in with_files:
                doom(dataset_id)
            spared = (
                connection.scalars(sql.select(table.c.id).where(chosen, in_use)).all() if len(batch) < _BATCH else ()
            )
        deleted += batch
        if len(batch) < _BATCH:
            return Pruned(deleted=deleted, spared=list(spared))
