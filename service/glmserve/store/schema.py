"""The store's tables, as the last migration leaves them."""

import sqlalchemy as sql
from sqlalchemy import JSON, BigInteger, Boolean, Column, DateTime, Float, ForeignKey, Integer, LargeBinary, Table

FORMAT = 4


class Name(sql.TypeDecorator[str]):
    """Text that a caller chose. PostgreSQL cannot hold or compare the null character, so its symbol stands in."""

    impl, cache_ok = sql.String, True

    def process_bind_param(self, value: str | None, dialect: sql.Dialect) -> str | None:
        return value and value.replace("\0", "␀")


metadata = sql.MetaData()

store_format = Table("store_format", metadata, Column("version", Integer, nullable=False))

datasets = Table(
    "datasets",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", Name, nullable=False, unique=True),
    Column("listed", Boolean, nullable=False),
    Column("about", JSON, nullable=False),
    Column("rows", LargeBinary),  # null when the rows are in a file of their own
    Column("created_at", DateTime),  # in UTC
)

dataset_tags = Table(
    "dataset_tags",
    metadata,
    Column("tag", Name, primary_key=True),
    Column("dataset_id", ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True, index=True),
)

models = Table(
    "models",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", Name, nullable=False, unique=True),
    Column("dataset_id", ForeignKey("datasets.id"), index=True),  # null for an imported model
    Column("created_at", DateTime, nullable=False),  # in UTC
    Column("about", JSON, nullable=False),
    Column("reply", LargeBinary, nullable=False),
    Column("model", LargeBinary, nullable=False),
    Column("checksum", BigInteger),  # of `model`
)

tags = Table(
    "tags",
    metadata,
    Column("tag", Name, primary_key=True),
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), primary_key=True, index=True),
)

aliases = Table(
    "aliases",
    metadata,
    Column("id", Name, primary_key=True),
    Column("model_id", ForeignKey("models.id"), nullable=False, index=True),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Name, primary_key=True),
    Column("owner", Name, nullable=False),  # the server that runs it
    Column("status", Name, nullable=False),
    Column("progress", Float, nullable=False),
    Column("changed_at", DateTime, nullable=False, index=True),
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), index=True),  # a fit's result is its model
    Column("outcome", JSON),  # the error, or the media type and headers of a result that is in a file
    Column("created_at", DateTime),
    Column("route", Name),
    Column("key_name", Name),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Name, primary_key=True),
    Column("digest", Name, nullable=False),
    Column("about", JSON, nullable=False),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("id", Name, primary_key=True),
    Column("fingerprint", Name, nullable=False),
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), index=True),
    Column("dataset_id", ForeignKey("datasets.id", ondelete="CASCADE"), index=True),
)
