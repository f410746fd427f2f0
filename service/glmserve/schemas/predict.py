"""POST /predict."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field, GetPydanticSchema
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats, Ints
from glmserve.core.columns import Column
from glmserve.core.errors import Notice
from glmserve.schemas.data import Cell, WithData, one_or_many
from glmserve.schemas.fit import Probability

# Replies hold arrays, which reach the client as JSON lists or as the columns of a file.
Numbers = Annotated[Floats, GetPydanticSchema(lambda _, handler: handler(list[float | None]))]
RowNumbers = Annotated[Ints, GetPydanticSchema(lambda _, handler: handler(list[int]))]
Cells = Annotated[Column, GetPydanticSchema(lambda _, handler: handler(list[Cell]))]
Bounds = Annotated[
    Numbers | dict[str, Numbers] | Cells,
    Field(description="Keyed like `probabilities` or `quantiles`, if of those. A new observation's class is a label."),
]

Extra = Literal["std_error", "link", "contributions", "basis", "variance", "natural_parameter", "zero_probability"]


class PredictRequest(WithData):
    """Rows to score with a stored model."""

    model_id: str
    interval: Literal["none", "confidence", "prediction"] = "none"
    """`confidence` covers the mean, and `prediction` a new observation."""
    level: Probability = 0.95
    include: Annotated[list[Extra], one_or_many(Extra)] = Field(default_factory=list)
    """Further results, each under its own name."""
    quantiles: Annotated[list[Probability], Field(max_length=99), one_or_many(float)] = Field(default_factory=list)
    """Quantiles of a new observation, such as `[0.1, 0.9]`."""
    keep: Annotated[list[str], one_or_many(str)] = Field(default_factory=list)
    """Input columns to echo, for joining."""
    unseen: Literal["error", "null", "reference"] = "error"
    """What to do with a level that the training rows did not hold."""
    random_effects: bool = True
    """False scores a typical group, whose random effects are 0. The rows then need not name their groups."""


class TargetPredictions(TypedDict):
    """One value for each row, in order."""

    mean: NotRequired[Annotated[Numbers, Field(description="Unless the model is of classes or quantiles.")]]
    probabilities: NotRequired[Annotated[dict[str, Numbers], Field(description="By class.")]]
    quantiles: NotRequired[Annotated[dict[str, Numbers | Cells], Field(description="By quantile, such as `0.9`.")]]
    lower: NotRequired[Bounds]
    upper: NotRequired[Bounds]
    original: NotRequired[
        Annotated[dict[str, Numbers], Field(description="For log(y) or sqrt(y): `mean`, `median` and any ends, of y.")]
    ]
    label: NotRequired[Cells]
    std_error: NotRequired[Numbers | dict[str, Numbers]]
    zero_probability: NotRequired[Numbers]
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
