"""Every setting, declared once. Each is also a variable: `data_dir` is GLMSERVE_DATA_DIR."""

from importlib.util import find_spec
from pathlib import Path

from pydantic import ByteSize, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from glmserve.core.limits import Limits
from glmserve.core.parallel import cpu_count


def _require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ValueError(f"this needs glmserve to be installed with its extra `{extra}`.")


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="GLMSERVE_", frozen=True)

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65_535, description="The port to listen on.")
    api_key: SecretStr | None = Field(None, description="Made for any `host` but loopback, if not given.")
    store: SecretStr = Field(SecretStr("sqlite"), description="`sqlite`, `memory`, or a PostgreSQL URL.")
    data_dir: Path = Field(Path("glmserve-data"), description="The folder of the store's files.")
    dask: str | None = Field(None, min_length=1, description="A Dask scheduler's address.")
    dask_min_rows: int = Field(1_000_000, ge=1, description="Designs of fewer rows stay local.")
    allowed_sources: str = Field("", description="Folders and object-store prefixes, separated by commas.")
    workers: int | None = Field(None, ge=1, description="Worker processes. By default one for each core, from 2 to 4.")
    max_queue: int = Field(256, ge=0, description="Requests that may wait for a worker. Further ones answer `busy`.")
    max_memory_store_size: ByteSize = Field(ByteSize(2**32), gt=0, description="All that the memory store may hold.")
    keep_jobs_hours: float = Field(24, ge=0.01, le=10**6, description="How long a job is kept once it has ended.")
    drain_seconds: int = Field(25, ge=0, description="How long a stop waits for requests, and then for jobs.")
    log_requests: bool = Field(True, description="Whether to write a line of JSON for each request.")

    @field_validator("store")
    @classmethod
    def _known_store(cls, store: SecretStr) -> SecretStr:
        place = store.get_secret_value()
        if place not in ("sqlite", "memory") and not place.startswith(("postgresql://", "postgres://")):
            raise ValueError("give `sqlite`, `memory`, or a URL that begins with postgresql://.")
        if place.startswith("postgres"):
            _require("psycopg", "postgres")
        return store

    @field_validator("dask")
    @classmethod
    def _has_dask(cls, address: str | None) -> str | None:
        if address is not None:
            _require("distributed", "dask")
        return address

    @property
    def sources(self) -> list[str]:
        return [source.strip() for source in self.allowed_sources.split(",") if source.strip()]

    @field_validator("api_key")
    @classmethod
    def _trimmed(cls, key: SecretStr | None) -> SecretStr | None:
        """A key read from a file often ends in a newline. A blank one is a slip, not a wish for no key."""
        if key is not None and not (key := SecretStr(key.get_secret_value().strip())):
            raise ValueError("the key is blank.")
        return key

    @property
    def n_workers(self) -> int:
        return self.workers or min(max(cpu_count(), 2), 4)
