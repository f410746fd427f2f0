"""The store's tables."""

from sqlalchemy import JSON, Boolean, Column, DateTime, ForeignKey, Integer, LargeBinary, MetaData, String, Table

VERSION = 1

metadata = MetaData()

store_format = Table("store_format", metadata, Column("version", Integer, nullable=False))

datasets = Table(
    "datasets",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("listed", Boolean, nullable=False),
    Column("about", JSON, nullable=False),
    Column("rows", LargeBinary),  # null when the rows are in a file of their own
    sqlite_autoincrement=True,
)

models = Table(
    "models",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("dataset_id", ForeignKey("datasets.id"), index=True),
    Column("created_at", DateTime, nullable=False),  # in UTC
    Column("about", JSON, nullable=False),
    Column("reply", LargeBinary, nullable=False),
    Column("model", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

tags = Table(
    "tags",
    metadata,
    Column("tag", String, primary_key=True),
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), primary_key=True, index=True),
)

aliases = Table(
    "aliases",
    metadata,
    Column("id", String, primary_key=True),
    Column("model_id", ForeignKey("models.id"), nullable=False, index=True),
)
