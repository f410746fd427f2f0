"""A factor whose levels each have effects of their own, which are kept out of the design."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from glmserve.core.arrays import Floats, Ints
from glmserve.core.bases.base import Basis
from glmserve.core.design.design import Design
from glmserve.core.design.layout import Layout
from glmserve.core.design.term import Term


class Grouping(BaseModel, frozen=True):
    """`basis` is the place of its factor among the model's bases. Each level has an effect for each of the functions
    that `terms` make, whose names are `functions`.

    The levels of a grouping that `is_listed` are among a reply's coefficients.
    """

    name: str
    kind: Literal["absorbed", "correlated", "independent"]
    basis: int
    terms: list[Term]
    functions: list[str]
    is_listed: bool = False

    @property
    def is_random(self) -> bool:
        return self.kind != "absorbed"

    @property
    def has_slopes(self) -> bool:
        return any(term.components for term in self.terms)

    def factor(self, bases: Sequence[Basis]) -> str:
        return bases[self.basis].inputs[0]

    def codes(self, design: Design) -> Ints:
        return design.inputs[self.basis][0]

    def multipliers(self, design: Design) -> Floats:
        """What each row multiplies its level's effects by, as rows by functions."""
        if not self.has_slopes:
            return np.ones((design.n_rows, 1))
        layout = Layout(design.layout.bases, self.terms)
        return np.ascontiguousarray(Design(layout, design.inputs, design.n_rows, raw=True).dense().T)
