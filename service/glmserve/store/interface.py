"""What workflows ask of a store."""

import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import pyarrow as pa

from glmserve.schemas.data import Dataset
from glmserve.schemas.fit import ModelSummary


class NewDataset(NamedTuple):
    """`rows` is an Arrow file: its bytes if it is small, or else its durable place in the store's folder."""

    about: Dataset
    rows: bytes | Path
    listed: bool


class NewModel(NamedTuple):
    about: ModelSummary
    reply: bytes  # as `packed` gives it
    model: bytes


class Receipt(NamedTuple):
    """What is committed together with a new record: the end of its job, and its idempotency key."""

    job_id: str | None = None
    key: str | None = None
    fingerprint: str = ""


class RepeatedKeyError(Exception):
    """Another request with the same idempotency key was stored first."""


class Store(Protocol):
    """An unknown ID is refused with `not_found`. Whatever is added is durable by the time the call returns."""

    def dataset_path(self, dataset_id: str) -> Path: ...

    def add(self, dataset: NewDataset | None, model: NewModel | None, receipt: Receipt) -> None: ...

    def made_with(self, receipt: Receipt) -> str | None:
        """The ID of what an earlier request with this key stored."""

    def dataset(self, dataset_id: str) -> Dataset: ...

    def model_reply(self, model_id: str) -> bytes: ...

    def dataset_rows(self, dataset_id: str) -> bytes | Path: ...

    def model(self, model_id: str) -> bytes:
        """By its ID or an alias."""


def packed(text: bytes) -> bytes:
    """A wide model's reply runs to megabytes of repeated field names."""
    return len(text).to_bytes(8, "little") + bytes(pa.compress(text, "lz4", asbytes=True))


def unpacked(stored: bytes) -> bytes:
    return bytes(pa.decompress(stored[8:], int.from_bytes(stored[:8], "little"), "lz4", asbytes=True))


def new_id(kind: Literal["model", "data", "job", "key"]) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


def is_model_id(name: str) -> bool:
    return name.startswith("model_")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
