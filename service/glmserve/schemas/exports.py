"""GET /models/{id}/export and /report, and POST /models."""

from typing import Any, Literal, Self

from pydantic import Field, RootModel, field_validator, model_validator

from glmserve.core.inference.folds import CrossValidationOptions
from glmserve.core.options import Options, Variable
from glmserve.schemas.data import Tags
from glmserve.schemas.diagnostics import BiasVarianceOptions

MOST_MULTIPLIED = 10
Dialect = Literal["sqlite", "postgresql", "duckdb"]


class ExportRequest(Options):
    format: Literal["json", "table", "covariance", "tariff", "sql", "onnx"] = "json"
    file: Literal["csv", "xlsx"] | None = None
    """For `tariff`. By default CSV, unless `Accept` asks for a workbook."""
    table: str = Field("data", min_length=1, max_length=200)
    """For `sql`: the table to score. A dot sets off a schema."""
    dialect: Dialect = "sqlite"
    """For `sql`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.format != "sql" and (self.table, self.dialect) != ("data", "sqlite"):
            raise ValueError("`table` and `dialect` apply only to the format `sql`.")
        if self.format != "tariff" and self.file:
            raise ValueError("`file` applies only to the format `tariff`.")
        return self


class ReportRequest(Options):
    bias_variance: BiasVarianceOptions | None = None
    """As in `/diagnostics`, or `true`. With no `sweep`, the first basis that has a size is varied."""
    cross_validation: CrossValidationOptions | None = None
    """As in `/diagnostics`, or `true`."""
    dataset_id: str | None = None
    """Held-out rows."""
    order_by: Variable | None = None
    """The training rows' order in time."""

    @field_validator("bias_variance", "cross_validation", mode="before")
    @classmethod
    def _switch(cls, given: object) -> object:
        return {"true": {}, "1": {}, "false": None, "0": None}.get(given, given) if isinstance(given, str) else given


class ExportedModel(Options):
    """What the `json` export gave, unchanged."""

    format: Literal["glmserve-model"]
    version: int
    reply: dict[str, Any]
    """The body that `/fit` returned."""
    model: dict[str, Any]
    """What was learned, and the weights."""


class ProductRequest(Options):
    """The product of some models' means, such as a frequency and a severity. It keeps its own copies of them."""

    product: list[str] = Field(min_length=2, max_length=MOST_MULTIPLIED)
    """Their IDs or aliases. The first one's target names the result."""
    tags: Tags = Field(default=[])


class NewModelRequest(RootModel[ExportedModel | ProductRequest]):
    """A JSON export, or the models to multiply."""
