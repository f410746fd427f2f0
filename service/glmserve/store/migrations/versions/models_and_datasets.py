"""Format 1: datasets, models, tags and aliases."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, DateTime, ForeignKey, Integer, LargeBinary, String

revision, down_revision = "1", None


def upgrade() -> None:
    op.create_table("store_format", Column("version", Integer, nullable=False))
    op.execute("INSERT INTO store_format VALUES (1)")
    op.create_table(
        "datasets",
        Column("serial", Integer, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("listed", Boolean, nullable=False),
        Column("about", JSON, nullable=False),
        Column("rows", LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "models",
        Column("serial", Integer, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("dataset_id", String, ForeignKey("datasets.id"), index=True),
        Column("created_at", DateTime, nullable=False),
        Column("about", JSON, nullable=False),
        Column("reply", LargeBinary, nullable=False),
        Column("model", LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tags",
        Column("tag", String, primary_key=True),
        Column("model_id", String, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True, index=True),
    )
    op.create_table(
        "aliases",
        Column("id", String, primary_key=True),
        Column("model_id", String, ForeignKey("models.id"), nullable=False, index=True),
    )
