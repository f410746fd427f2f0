"""The parts of a model other than its mean."""

from typing import Literal, Self

from pydantic import model_validator

from glmserve.core.bases.registry import BasisSpec
from glmserve.core.options import Options, Variable


class PartModel(Options):
    """A linear predictor of its own. With neither `formula` nor `basis`, it has only an intercept."""

    formula: str | None = None
    """With nothing on its left: `~ s(age) + region`."""
    basis: list[BasisSpec] | None = None
    intercept: bool = True
    offset: Variable | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.formula is not None and self.basis is not None:
            raise ValueError("`formula` takes the place of `basis`, so give only one of them.")
        return self


class ZeroModel(PartModel):
    """The logit of a chance of 0."""

    type: Literal["inflated", "hurdle"]
    """`inflated` adds zeros to those of a count. With `hurdle` this part gives all the zeros, and the rest none."""

    @model_validator(mode="before")
    @classmethod
    def _has_a_type(cls, given: object) -> object:
        if not isinstance(given, cls) and not (isinstance(given, dict) and given.get("type")):
            raise ValueError(
                """it needs a `type`, as in {"type": "inflated", "formula": "~ x"} or {"type": "hurdle"}."""
            )
        return given
