"""Named API keys. Each is 256 random bits, so a plain hash is enough to keep it secret."""

import hashlib
import secrets

import sqlalchemy as sql

from glmserve.core.errors import RefusalError, quote
from glmserve.schemas.keys import KeyInfo, KeyRequest, NewKey
from glmserve.store.connections import Connections
from glmserve.store.interface import new_id, now
from glmserve.store.schema import api_keys

KEY_PREFIX = "glm_"
# Every server reads them all about twice a second.
_MOST_KEYS = 1000


def digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


class Keys:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def create(self, request: KeyRequest) -> NewKey:
        key = KEY_PREFIX + secrets.token_urlsafe(32)
        about = KeyInfo(key_id=new_id("key"), name=request.name, scope=request.scope, created_at=now())
        with self._connections.writing() as connection:
            if (connection.scalar(sql.select(sql.func.count()).select_from(api_keys)) or 0) >= _MOST_KEYS:
                raise RefusalError("too_large", f"There are {_MOST_KEYS:,} keys already. Revoke some.")
            connection.execute(
                api_keys.insert(), {"id": about["key_id"], "digest": digest(key.encode()), "about": about}
            )
        return NewKey(**about, key=key)

    def by_digest(self) -> dict[str, KeyInfo]:
        """Oldest first."""
        with self._connections.reading() as connection:
            rows = connection.execute(sql.select(api_keys.c.digest, api_keys.c.about)).all()
        return {row.digest: row.about for row in sorted(rows, key=lambda row: row.about["created_at"])}

    def revoke(self, key_id: str) -> None:
        with self._connections.writing() as connection:
            if not connection.execute(api_keys.delete().where(api_keys.c.id == key_id)).rowcount:
                raise RefusalError("not_found", f"There is no key {quote(key_id)}. GET /keys lists them.")
