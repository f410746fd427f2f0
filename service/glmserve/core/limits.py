"""Bounds on what one request may ask for."""

from functools import cached_property

from pydantic import BaseModel, ByteSize, ConfigDict, Field

from glmserve.core.errors import RefusalError


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True)

    max_body_size: ByteSize = Field(ByteSize(2**30), gt=0, description="Largest JSON body.")
    max_file_size: ByteSize = Field(ByteSize(2**36), gt=0, description="Largest body that is a file or a form.")
    max_decompressed_size: ByteSize = Field(
        ByteSize(2**31), gt=0, description="Largest table once gzip, Parquet, Arrow or xlsx compression is undone."
    )
    max_compression_ratio: int = Field(200, ge=1, description="How far a file may unpack beyond that.")
    max_columns: int = Field(20_000, gt=0, description="Most columns in a table.")
    max_nesting: int = Field(32, gt=0, le=100, description="Deepest nesting of request fields, or of an expression.")
    max_expression_length: int = Field(20_000, gt=0, description="Most characters in a formula or an expression.")
    max_terms: int = Field(5_000, gt=0, description="Most terms in a model.")
    max_design_columns: int = Field(200_000, gt=0, description="Most basis functions in a model.")
    memory_limit: ByteSize = Field(
        ByteSize(2**32), gt=0, description="Working memory that all running requests share, beyond their datasets."
    )

    @cached_property
    def for_definitions(self) -> "Limits":
        """An expression grows longer and deeper once what it has learned is written in."""
        return Limits(
            **{name: getattr(self, name) for name in Limits.model_fields}
            | {"max_expression_length": 20 * self.max_expression_length, "max_nesting": min(3 * self.max_nesting, 100)}
        )

    def check_unpacked(self, size: float, packed: int, what: str) -> None:
        """For a file that can be spilled to disk, and so may unpack to more as long as it is large itself."""
        if size > self.max_compression_ratio * packed:
            self.check("max_decompressed_size", size, what)

    def check(self, setting: str, amount: float, what: str) -> None:
        """Refuse when `amount` is over the limit named `setting`. `what` has {} where the amount belongs."""
        if not amount <= getattr(self, setting):
            raise self.refusal(setting, amount, what)

    def refusal(self, setting: str, amount: float, what: str) -> RefusalError:
        limit = getattr(self, setting)
        shown, allowed = f"{min(amount, 10**18):,.0f}", f"{limit:,}"
        if isinstance(limit, ByteSize):
            shown, allowed = ByteSize(min(amount, 2**70)).human_readable(), limit.human_readable()
        before, _, after = what.rpartition("{}")
        return RefusalError(
            "too_large",
            f"{before}{shown}{after}, over the limit of {allowed}. Ask for less, or raise the server's `{setting}`.",
        )
