"""Every setting, declared once. Each is also a variable: `data_dir` is GLMSERVE_DATA_DIR."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from pydantic import ByteSize, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from glmserve.core.container import allowance
from glmserve.core.limits import Limits


def _require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ValueError(f"this needs glmserve to be installed with its extra `{extra}`.")


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="GLMSERVE_", frozen=True)

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65_535, description="The port to listen on.")
    api_key: SecretStr | None = Field(None, description="Made for any `host` but loopback, if not given.")
    store: SecretStr = Field(SecretStr("sqlite"), description="`sqlite`, `memory`, or a PostgreSQL URL.")
    store_seconds: float = Field(10, ge=0.1, le=10**6, description="How long a call waits for the store's database.")
    data_dir: Path = Field(Path("glmserve-data"), description="The folder of the store's files.")
    root_path: str = Field(
        "", pattern=r"^(/[\w~-][\w.~-]*)*$", description="A proxy's path prefix, such as /models-api."
    )
    allowed_origins: str = Field("", description="The origins of web pages that may call, separated by commas.")
    tls_certificate: Path | None = Field(None, description="A PEM file. With it the service speaks HTTPS.")
    tls_key: Path | None = Field(None, description="The certificate's private key, unless that file holds it too.")
    dask: str | None = Field(None, min_length=1, description="A Dask scheduler's address.")
    dask_min_rows: int = Field(1_000_000, ge=1, description="Designs of fewer rows stay local.")
    allowed_sources: str = Field("", description="Folders and object-store prefixes, separated by commas.")
    workers: int | None = Field(None, ge=1, description="Worker processes. By default one for each core, from 2 to 4.")
    max_queue: int = Field(256, ge=0, description="Requests that may wait for a worker. Further ones answer `busy`.")
    max_request_seconds: float = Field(300, gt=0, le=10**9, description="How long a call may wait and work.")
    max_job_seconds: float = Field(3600, gt=0, le=10**9, description="How long a job may work.")
    header_seconds: float = Field(10, gt=0, description="How long a client may take over its headers.")
    idle_seconds: float = Field(
        60, gt=0, description="How long a client may pause in sending a body or taking a reply."
    )
    outage_seconds: float = Field(300, ge=0, description="How long models and keys serve on while the store is away.")
    max_connections: int = Field(10_000, ge=1, description="Beyond it the longest-waiting connections are closed.")
    max_header_size: ByteSize = Field(ByteSize(2**16), ge=1024, description="Largest address and headers together.")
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

    @field_validator("root_path", mode="before")
    @classmethod
    def _with_one_slash(cls, prefix: str) -> str:
        return f"/{prefix.strip('/')}".rstrip("/")

    @field_validator("allowed_origins")
    @classmethod
    def _are_origins(cls, origins: str) -> str:
        for origin in _listed(origins):
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*\s]+/?", origin.lower()):
                raise ValueError(
                    f"an origin is a scheme and a host, such as https://app.example, and {origin!r} is not."
                )
        return origins

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.tls_key is not None and self.tls_certificate is None:
            raise ValueError("`tls_key` needs a `tls_certificate`.")
        return self

    @property
    def sources(self) -> list[str]:
        return _listed(self.allowed_sources)

    @property
    def origins(self) -> list[str]:
        return [origin.lower().rstrip("/") for origin in _listed(self.allowed_origins)]

    @field_validator("api_key")
    @classmethod
    def _trimmed(cls, key: SecretStr | None) -> SecretStr | None:
        """A key read from a file often ends in a newline. A blank one is a slip, not a wish for no key."""
        if key is not None and not (key := SecretStr(key.get_secret_value().strip())):
            raise ValueError("the key is blank.")
        return key

    @property
    def n_workers(self) -> int:
        return self.workers or allowance().workers

    @model_validator(mode="after")
    def _fitted_to_the_container(self) -> "Settings":
        """What these shares leave is for cached models, bodies on their way and the pages of mapped files."""
        for name, fraction in (("memory_limit", 1 / 2), ("max_memory_store_size", 1 / 4)):
            if name not in self.model_fields_set:
                vars(self)[name] = ByteSize(allowance().share(fraction, self.n_workers))
        return self
