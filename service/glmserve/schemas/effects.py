"""POST /effects and POST /test."""

from typing import Annotated, Literal, NotRequired, Self

from pydantic import Field, model_validator
from typing_extensions import TypedDict

from glmserve.core.diagnostics.check import Test
from glmserve.core.effects.averages import Scale
from glmserve.core.effects.quantities import Adjustment, Inference
from glmserve.core.errors import Notice
from glmserve.core.levels import Level
from glmserve.core.options import Options, Variable
from glmserve.schemas.data import WithData, one_or_many
from glmserve.schemas.fit import Probability

Values = Annotated[list[Level | None], Field(min_length=1, max_length=1000), one_or_many(Level)]


class EffectsRequest(WithData):
    """What a stored model says of its inputs, on average. The rows are by default those that it was fitted to."""

    model_id: str
    type: Literal["effects", "means"] = "effects"
    """`effects` are slopes of numbers and contrasts between levels. `means` are predictions at each level or value."""
    of: Annotated[list[str], Field(max_length=1000), one_or_many(str)] | None = None
    """Columns. By default every input."""
    at: dict[str, Values] = Field(default={}, max_length=20)
    """Sets these columns in every row, to each combination of the values."""
    by: Annotated[list[Variable], Field(max_length=5), one_or_many(str)] = Field(default=[])
    """Averages within each level of these."""
    over: Literal["rows", "balanced"] = "rows"
    """`balanced` takes the other factors' levels equally, and numbers at their means."""
    scale: Scale = "response"
    measure: Literal["difference", "ratio"] = "difference"
    contrast: Literal["reference", "pairwise"] = "reference"
    adjust: Adjustment = "none"
    """For the number of tests."""
    level: Probability = 0.95

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.type == "means" and (self.measure, self.contrast) != ("difference", "reference"):
            raise ValueError("`measure` and `contrast` apply only to the `type` 'effects'.")
        if self.measure == "ratio" and self.scale == "link":
            raise ValueError("a `ratio` is of averages on the `scale` 'response'.")
        if self.adjust == "tukey" and self.contrast != "pairwise":
            raise ValueError("`adjust` 'tukey' is for the `contrast` 'pairwise'. Otherwise use 'holm'.")
        if both := self.at.keys() & {*self.by}:
            raise ValueError(f"'{both.pop()}' is in both `at` and `by`.")
        return self


# Written as a call, since `class` is a keyword.
Subject = TypedDict(
    "Subject",
    {
        "name": str,
        "input": str | None,
        "level": str | None,
        "against": str | None,
        "at": dict[str, str],
        "by": dict[str, str],
        "class": NotRequired[Level],
        "quantile": NotRequired[float],
    },
)


class Effect(Subject, Inference):
    pass


class Effects(TypedDict):
    model_id: str
    effects: dict[str, list[Effect]]
    warnings: list[Notice]


class HypothesesRequest(Options):
    """Equations over a stored model's weights."""

    model_id: str
    hypotheses: Annotated[list[str], Field(min_length=1, max_length=1000), one_or_many(str)]
    """Such as "`g[b]` = `g[c]`" or "x / z = 1"."""
    level: Probability = 0.95


class Hypothesis(Inference):
    """Of the left side less the right."""

    name: str


class TargetTests(TypedDict):
    each: list[Hypothesis]
    joint: Test


class Tests(TypedDict):
    model_id: str
    tests: dict[str, TargetTests]
    warnings: list[Notice]
