"""What a workflow needs from its surroundings."""

import secrets
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from glmserve.core import spill
from glmserve.core.container import allowance
from glmserve.core.design.design import Need, remote
from glmserve.core.errors import RefusalError, damaged, listing
from glmserve.core.footprint import Footprint
from glmserve.schemas.data import WithData
from glmserve.schemas.stored import StoredModel
from glmserve.settings import Settings
from glmserve.store.interface import NewDataset, NewModel, Receipt, Store
from glmserve.tables.stored_rows import open_dataset
from glmserve.tables.table import Table

if TYPE_CHECKING:
    from glmserve.cluster.remote import Cluster

Result = TypeVar("Result")


@dataclass(frozen=True)
class Context:
    """`wait_for_memory` returns once that many bytes of the shared budget are this request's."""

    store: Store
    limits: Settings
    drafts: Path  # how the names of this process's scratch files begin
    wait_for_memory: Callable[[int], None] = lambda size: None
    receipt: Receipt = field(default_factory=Receipt)
    cluster: "Cluster | None" = None
    footprint: Footprint | None = None

    def in_own_process(self, give_up: Callable[[RefusalError], None]) -> "Context":
        """For a warm worker, in which all further memory is that of one request at a time."""
        pa.set_cpu_count(allowance().threads)
        spill.obstacle(self.drafts.parent)  # the allocator is tried now, and the answer kept
        with suppress(OSError):  # without /proc, the estimates alone bound memory
            return replace(self, footprint=Footprint(self.limits, give_up) if sys.platform == "linux" else None)
        return self

    def rest(self) -> None:
        """Once a request's reply has gone."""
        if self.footprint is not None:
            self.footprint.shrink()

    def run(self, work: Callable[["Context"], Result]) -> Result:
        """One request, which may spill to disk and use the cluster."""
        if self.limits.dask is None:
            return spill.within(self.drafts.parent, self.limits, lambda: work(self), self.footprint)
        from glmserve.cluster.remote import Cluster

        with closing(Cluster(self.limits, self.new_draft)) as cluster:

            def with_cluster() -> Result:
                remote.set(cluster)
                return work(replace(self, cluster=cluster))

            return spill.within(self.drafts.parent, self.limits, with_cluster, self.footprint)

    def new_draft(self) -> Path:
        return self.drafts.with_name(f"{self.drafts.name}-{secrets.token_hex(8)}.draft")

    def keep(self, dataset: NewDataset | None, model: NewModel | None) -> None:
        self.store.add(dataset, model, self.receipt)

    def reserve(self, need: Need, what: str) -> None:
        limit = self.limits.memory_limit
        self.limits.check("memory_limit", need.fixed, f"{what} needs about {{}} of memory")
        is_spilled = spill.make_room(need.fixed + need.for_rows, what)
        self.wait_for_memory(min(need.fixed + (limit // 2 if is_spilled else need.for_rows), limit))

    def model_or_product(self, model_id: str) -> StoredModel:
        return StoredModel.from_bytes(self.store.model(model_id), model_id)

    def model(self, model_id: str) -> StoredModel:
        if (model := self.model_or_product(model_id)).times:
            parts = listing([own.model_id for own in model.times])
            problem = "A product has no weights of its own. It predicts, exports, and is judged on held-out rows."
            raise RefusalError(
                "invalid_request", f"{problem} Ask this of the models that it multiplies, such as {parts}."
            )
        return model

    def dataset(self, dataset_id: str) -> Table:
        stored = self.store.dataset_rows(dataset_id)
        try:
            buffer = pa.memory_map(str(stored)).read_buffer() if isinstance(stored, Path) else pa.py_buffer(stored)
            table = open_dataset(buffer)
        except (OSError, ValueError, LookupError, TypeError):
            raise damaged("dataset", dataset_id) from None
        if self.cluster is not None and isinstance(stored, Path):
            self.cluster.shipper.knows(stored, buffer)
        return table

    def table(self, request: WithData, sent: Table | None) -> Table:
        if (sent is None) == (request.dataset_id is None):
            raise RefusalError("invalid_request", "Give either `data` (in the body or as a file) or a `dataset_id`.")
        return sent or self.dataset(request.dataset_id or "")
