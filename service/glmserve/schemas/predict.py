"""POST /predict."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field, GetPydanticSchema
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats, Ints
from glmserve.core.columns import Column
from glmserve.core.errors import Notice
from glmserve.schemas.data import Cell, WithData, one_or_many
from glmserve.schemas.fit import ConfidenceLevel

# Replies hold arrays, which reach the client as JSON lists or as the columns of a file.
Numbers = Annotated[Floats, GetPydanticSchema(lambda _, handler: handler(list[float | None]))]
RowNumbers = Annotated[Ints, GetPydanticSchema(lambda _, handler: handler(list[int]))]
Cells = Annotated[Column, GetPydanticSchema(lambda _, handler: handler(list[Cell]))]

Extra = Literal["std_error", "link", "contributions", "basis", "variance", "natural_parameter"]


class PredictRequest(WithData):
    """Rows to score with a stored model."""

    model_id: str
    interval: Literal["none", "confidence", "prediction"] = "none"
    """`confidence` covers the mean, and `prediction` a new observation."""
    level: ConfidenceLevel = 0.95
    include: Annotated[list[Extra], one_or_many(Extra)] = Field(default_factory=list)
    """Further results, each under its own name."""
    keep: Annotated[list[str], one_or_many(str)] = Field(default_factory=list)
    """Input columns to echo, for joining."""
    unseen: Literal["error", "null", "reference"] = "error"
    """What to do with a level that the training rows did not hold."""


class TargetPredictions(TypedDict):
    """One value for each row, in order."""

    mean: NotRequired[Annotated[Numbers, Field(description="For every family but multinomial.")]]
    probabilities: NotRequired[Annotated[dict[str, Numbers], Field(description="For multinomial, by class.")]]
    lower: NotRequired[Numbers]
    upper: NotRequired[Numbers]
    label: NotRequired[Cells]
    std_error: NotRequired[Numbers]
    link: NotRequired[Numbers]
    variance: NotRequired[Numbers]
    natural_parameter: NotRequired[Numbers]
    contributions: NotRequired[Annotated[dict[str, Numbers], Field(description="By term, on the link scale.")]]
    basis: NotRequired[Annotated[dict[str, Numbers], Field(description="The design matrix, by function.")]]


class Predictions(TypedDict):
    model_id: str
    predictions: dict[str, TargetPredictions]
    keep: NotRequired[dict[str, Cells]]
    row: NotRequired[Annotated[RowNumbers, Field(description="With `where`, the number of each row that was scored.")]]
    warnings: list[Notice]
