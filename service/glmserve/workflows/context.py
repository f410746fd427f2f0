"""What a workflow needs from its surroundings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from glmserve.core.errors import RefusalError, damaged
from glmserve.schemas.data import WithData
from glmserve.schemas.stored import StoredModel
from glmserve.settings import Settings
from glmserve.store.interface import NewDataset, NewModel, Receipt, Store
from glmserve.tables.columnar import open_dataset
from glmserve.tables.table import Table


@dataclass(frozen=True)
class Context:
    """`wait_for_memory` returns once that many bytes of the shared budget are this request's."""

    store: Store
    limits: Settings
    drafts: Path  # how the names of this process's scratch files begin
    wait_for_memory: Callable[[int], None] = lambda size: None
    receipt: Receipt = field(default_factory=Receipt)

    def keep(self, dataset: NewDataset | None, model: NewModel | None) -> None:
        self.store.add(dataset, model, self.receipt)

    def reserve(self, size: int, what: str) -> None:
        self.limits.check("memory_limit", size, f"{what} needs about {{}} of memory")
        self.wait_for_memory(size)

    def model(self, model_id: str) -> StoredModel:
        return StoredModel.from_bytes(self.store.model(model_id), model_id)

    def dataset(self, dataset_id: str) -> Table:
        try:
            return open_dataset(self.store.dataset_rows(dataset_id))
        except (OSError, ValueError, LookupError, TypeError):
            raise damaged("dataset", dataset_id) from None

    def table(self, request: WithData, sent: Table | None) -> Table:
        if (sent is None) == (request.dataset_id is None):
            raise RefusalError("invalid_request", "Give either `data` (in the body or as a file) or a `dataset_id`.")
        return sent or self.dataset(request.dataset_id or "")
