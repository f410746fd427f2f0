"""Recently scored models. A model never changes, so only what a name stands for has to be asked again."""

import asyncio
from concurrent.futures import Executor
from dataclasses import dataclass

from cachetools import LRUCache

from glmserve.api.recent import Recent
from glmserve.core.container import allowance
from glmserve.schemas.stored import StoredModel
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.workflows.effort import is_quick, is_slow

# Unpacking a wider model would hold up the event loop, so only workers do that.
_LARGEST_UNPACKED = 2**21
_MOST_BYTES = 2**27


@dataclass
class Cached:
    """`model` is there only if scoring a few rows with it is quick. `size` is roughly what both take."""

    model_id: str
    stored: bytes
    model: StoredModel | None
    size: int
    is_slow: bool = False


class ModelCache:
    def __init__(self, store: Database, threads: Executor, settings: Settings) -> None:
        self._store, self._threads = store, threads
        self._ids = Recent(store.model_id, threads, settings.outage_seconds)
        most = min(_MOST_BYTES, allowance().share(1 / 8, settings.n_workers))
        self._models: LRUCache[str, Cached] = LRUCache(most, lambda entry: entry.size)
        self._loading: dict[str, asyncio.Future[Cached]] = {}

    async def get(self, name: str) -> Cached:
        model_id = await self._ids.get(name)
        if (entry := self._models.get(model_id)) is not None:
            return entry
        if model_id not in self._loading:
            self._loading[model_id] = asyncio.wrap_future(self._threads.submit(self._load, model_id))
            self._loading[model_id].add_done_callback(lambda loaded: self._keep(model_id, loaded))
        return await asyncio.shield(self._loading[model_id])

    def forget(self, name: str) -> None:
        self._ids.forget(name)
        self._models.pop(name, None)

    def _keep(self, model_id: str, loaded: asyncio.Future[Cached]) -> None:
        del self._loading[model_id]
        if loaded.exception() is None and loaded.result().size <= self._models.maxsize // 4:
            self._models[model_id] = loaded.result()

    def _load(self, model_id: str) -> Cached:
        stored = self._store.model(model_id)
        model = StoredModel.from_bytes(stored, model_id) if len(stored) <= _LARGEST_UNPACKED else None
        if model is None or not is_quick(model):
            return Cached(model_id, stored, None, len(stored), model is not None and is_slow(model))
        # As Python objects a model takes several times its stored bytes.
        size = 2**16 + 9 * len(stored) + sum(fit.root.nbytes for fit in model.fits.values())
        return Cached(model_id, stored, model, size)
