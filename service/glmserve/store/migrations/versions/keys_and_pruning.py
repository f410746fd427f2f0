"""Format 4: named keys, what a list of jobs shows, and datasets' ages and tags."""

from contextlib import suppress
from datetime import datetime

import orjson
import sqlalchemy as sql
from alembic import op
from sqlalchemy import JSON, Column, DateTime, ForeignKey, String

revision, down_revision = "4", "3"


def upgrade() -> None:
    op.execute("UPDATE store_format SET version = 4")
    op.create_table(
        "api_keys",
        Column("id", String, primary_key=True),
        Column("digest", String, nullable=False),
        Column("about", JSON, nullable=False),
    )
    op.create_table(
        "dataset_tags",
        Column("tag", String, primary_key=True),
        Column("dataset_id", String, ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True, index=True),
    )
    for column in (Column("created_at", DateTime), Column("route", String), Column("key_name", String)):
        op.add_column("jobs", column)
    op.execute("UPDATE jobs SET created_at = changed_at")
    op.add_column("datasets", Column("created_at", DateTime))
    datasets = sql.table("datasets", sql.column("id"), sql.column("about"), sql.column("created_at", DateTime))
    connection = op.get_bind()
    for dataset_id, about in connection.execute(sql.select(datasets.c.id, sql.cast(datasets.c.about, sql.Text))).all():
        with suppress(ValueError, LookupError, TypeError):  # a damaged record has no age, and is never pruned by it
            created_at = datetime.fromisoformat(orjson.loads(about)["created_at"]).replace(tzinfo=None)
            connection.execute(datasets.update().where(datasets.c.id == dataset_id).values(created_at=created_at))
