"""Format 2: jobs, idempotency keys, and a checksum for each new model."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, DateTime, Float, ForeignKey, String

revision, down_revision = "2", "1"


def upgrade() -> None:
    op.execute("UPDATE store_format SET version = 2")
    op.add_column("models", Column("checksum", BigInteger))
    op.create_table(
        "jobs",
        Column("id", String, primary_key=True),
        Column("owner", String, nullable=False),
        Column("status", String, nullable=False),
        Column("progress", Float, nullable=False),
        Column("changed_at", DateTime, nullable=False, index=True),
        Column("model_id", String, ForeignKey("models.id", ondelete="CASCADE"), index=True),
        Column("outcome", JSON),
    )
    op.create_table(
        "idempotency_keys",
        Column("id", String, primary_key=True),
        Column("fingerprint", String, nullable=False),
        Column("model_id", String, ForeignKey("models.id", ondelete="CASCADE"), index=True),
        Column("dataset_id", String, ForeignKey("datasets.id", ondelete="CASCADE"), index=True),
    )
