"""Recently used models, ready for small predictions on the event loop."""

import asyncio

from cachetools import LRUCache, TTLCache

from glmserve.schemas.stored import StoredModel
from glmserve.store.database import Database

# How long a delete or an alias switch on another server may go unseen.
TRUSTED_SECONDS = 1.0
# A wider model could hold up the event loop, so its predictions go to a worker.
_LARGEST_MODEL = 2**21
_MOST_BYTES, _MOST_NAMES = 2**27, 10_000


class ModelCache:
    """A model never changes, so only what a name stands for has to be asked again."""

    def __init__(self, store: Database) -> None:
        self._store, self._changes = store, 0
        self._ids: TTLCache[str, str] = TTLCache(_MOST_NAMES, TRUSTED_SECONDS)
        self._models: LRUCache[str, tuple[StoredModel | None, int]] = LRUCache(_MOST_BYTES, lambda entry: entry[1])

    async def small_model(self, name: str) -> StoredModel | None:
        if (entry := self._models.get(self._ids.get(name, ""))) is None:
            changes, model_id = self._changes, await asyncio.to_thread(self._store.model_id, name)
            entry = self._models.get(model_id) or await asyncio.to_thread(self._load, model_id)
            if changes == self._changes:  # or else it may have been deleted, or its alias switched, meanwhile
                self._ids[name], self._models[model_id] = model_id, entry
        return entry[0]

    def forget(self, name: str) -> None:
        self._changes += 1
        self._ids.pop(name, None)
        self._models.pop(name, None)

    def _load(self, model_id: str) -> tuple[StoredModel | None, int]:
        """With a rough size: as Python objects a model takes several times its stored bytes."""
        stored = self._store.model(model_id)
        if len(stored) > _LARGEST_MODEL:
            return None, 2**10
        model = StoredModel.from_bytes(stored, model_id)
        size = 2**16 + 8 * len(stored) + sum(fit.root.nbytes for fit in model.fits.values())
        return (model, size) if size <= 10 * _LARGEST_MODEL else (None, 2**10)
