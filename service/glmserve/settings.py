"""Every setting, declared once. Each is also a variable: `data_dir` is GLMSERVE_DATA_DIR."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from glmserve.core.limits import Limits


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="GLMSERVE_", frozen=True)

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65_535, description="The port to listen on.")
    api_key: SecretStr | None = Field(None, description="Made for any `host` but loopback, if not given.")
    store: Literal["sqlite", "memory"] = Field("sqlite", description="Where models and datasets are kept.")
    data_dir: Path = Field(Path("glmserve-data"), description="The folder of the SQLite store.")
    workers: int | None = Field(None, ge=1, description="Worker processes. By default one for each core, from 2 to 4.")
    max_queue: int = Field(256, ge=0, description="Requests that may wait for a worker. Further ones answer `busy`.")
    log_requests: bool = Field(True, description="Whether to write a line of JSON for each request.")

    @field_validator("api_key")
    @classmethod
    def _trimmed(cls, key: SecretStr | None) -> SecretStr | None:
        """A key read from a file often ends in a newline. A blank one is a slip, not a wish for no key."""
        if key is not None and not (key := SecretStr(key.get_secret_value().strip())):
            raise ValueError("the key is blank.")
        return key

    @property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})
