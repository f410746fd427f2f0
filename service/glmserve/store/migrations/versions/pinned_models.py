"""Format 3: each model is rewritten in model format 2, so that what its bases learned is worked out once, here."""

import logging
import zlib

import sqlalchemy as sql
from alembic import op

from glmserve.core.errors import RefusalError
from glmserve.schemas.stored import StoredModel

revision, down_revision = "3", "2"

_models = sql.table("models", sql.column("id"), sql.column("model", sql.LargeBinary), sql.column("checksum"))


def upgrade() -> None:
    op.execute("UPDATE store_format SET version = 3")
    connection = op.get_bind()
    for model_id in connection.scalars(sql.select(_models.c.id)).all():
        is_this = _models.c.id == model_id
        stored, checksum = connection.execute(sql.select(_models.c.model, _models.c.checksum).where(is_this)).one()
        try:
            if not isinstance(stored, bytes) or checksum not in (None, zlib.crc32(stored)):
                continue  # it is reported as damaged when it is used
            rewritten = StoredModel.from_bytes(stored, model_id).to_bytes()
        except RefusalError:
            logging.getLogger("glmserve.store").warning("The model %s is damaged, and is left as it is.", model_id)
            continue
        connection.execute(_models.update().where(is_this).values(model=rewritten, checksum=zlib.crc32(rewritten)))
