"""What every suite is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks.client import Client, Json
from benchmarks.data import generate
from benchmarks.peers.field import Field
from benchmarks.server import Server
from benchmarks.workloads import WORKLOADS, Workload


@dataclass(frozen=True)
class Context:
    server: Server
    rows: int
    selected: tuple[str, ...]
    field: Field
    folder: Path

    @property
    def client(self) -> Client:
        return self.server.client

    def workloads(self, among: tuple[Workload, ...] = WORKLOADS) -> Iterator[tuple[Workload, pl.DataFrame]]:
        """Each selected workload with its data. What one leaves on the server is deleted before the next."""
        for workload in among:
            if workload.name in self.selected:
                yield workload, generate(workload, round(self.rows * workload.share))
                self.client.delete_created()

    def stored_fit(self, workload: Workload, frame: pl.DataFrame) -> Json:
        """Uploads the data, and returns the body that fits it by `dataset_id`."""
        return {**workload.request(), "dataset_id": self.client.upload(frame)}
