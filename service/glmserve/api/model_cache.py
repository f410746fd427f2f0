"""Recently used models, ready for small predictions on the event loop."""

import asyncio
from collections import OrderedDict

from glmserve.schemas.stored import StoredModel
from glmserve.store.interface import Store

_MOST_MODELS = 256
# A wider model could hold up the event loop, so its predictions go to a worker.
_LARGEST_MODEL = 2**21


class ModelCache:
    def __init__(self, store: Store) -> None:
        self._store, self._changes = store, 0
        self._models: OrderedDict[str, StoredModel | None] = OrderedDict()

    async def small_model(self, model_id: str) -> StoredModel | None:
        if model_id in self._models:
            self._models.move_to_end(model_id)
            return self._models[model_id]
        changes = self._changes
        model = await asyncio.to_thread(self._load, model_id)
        if changes == self._changes:  # or else it may have been deleted, or its alias switched, while it was loading
            self._models[model_id] = model
            if len(self._models) > _MOST_MODELS:
                self._models.popitem(last=False)
        return model

    def forget(self, model_id: str) -> None:
        self._changes += 1
        self._models.pop(model_id, None)

    def _load(self, model_id: str) -> StoredModel | None:
        stored = self._store.model(model_id)
        return StoredModel.from_bytes(stored) if len(stored) <= _LARGEST_MODEL else None
