"""Predictions of a target such as log(y), in y's own units."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat

from glmserve.core.arrays import Floats, mean
from glmserve.core.expressions.evaluation import columns_in
from glmserve.core.expressions.signatures import function_of
from glmserve.core.expressions.syntax import Call, Chain, Tree, parse, unbracketed
from glmserve.core.frame import Frame

# By function: what turns its value into a natural log, and what it adds to its argument.
_LOGS = {"log": (1.0, 0.0), "log1p": (1.0, 1.0), "log2": (np.log(2), 0.0), "log10": (np.log(10), 0.0)}


class Transform(BaseModel, frozen=True):
    """The target is log(y + shift)/rate, or √(y + shift).

    `smearing` is the residuals' mean of exp(rate·r), or their mean and mean square.
    """

    kind: Literal["log", "sqrt"]
    rate: FiniteFloat = 1.0
    shift: FiniteFloat = 0.0
    smearing: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, target: str, frame: Frame) -> "Transform | None":
        def constant(node: Tree) -> float | None:
            return (
                None
                if columns_in(node, frame.columns)
                else float(frame.take(np.zeros(1, np.intp)).numbers(node.text)[0])
            )

        call = None if target in frame.columns else unbracketed(parse(target, frame.limits))
        while isinstance(call, Call) and call.function == "I":
            call = unbracketed(call.children()[0])
        if not (isinstance(call, Call) and call.arguments and (name := function_of(call)) in (*_LOGS, "sqrt")):
            return None
        (rate, shift), (inner, *bases) = _LOGS.get(name, (1.0, 0.0)), map(unbracketed, call.children())
        if bases and not (rate := np.log(constant(bases[0]) or 1)) > 0:
            return None
        if isinstance(inner, Chain) and inner.operators[0] in ("+", "-"):
            signs = [1 if own == "+" else -1 for own in ("+", *inner.operators)]
            addends = list(zip(signs, map(constant, inner.operands), strict=True))
            if all(sign > 0 for sign, value in addends if value is None):  # else y is the whole, as in log(40 - y)
                shift += sum(sign * value for sign, value in addends if value is not None)
        return cls(kind="sqrt" if name == "sqrt" else "log", rate=rate, shift=shift)

    def smeared(self, residuals: Floats, weight: Floats | None) -> "Transform":
        """Duan's estimate, which assumes only that the errors have one distribution in all rows."""
        powers = (np.exp(self.rate * residuals),) * 2 if self.kind == "log" else (residuals, residuals**2)
        return self.model_copy(update={"smearing": tuple(min(mean(own, weight), 1e300) for own in powers)})

    def undone(self, values: Floats) -> Floats:
        return np.asarray(
            (np.exp(self.rate * values) if self.kind == "log" else np.maximum(values, 0) ** 2) - self.shift
        )

    def mean(self, center: Floats, variance: Floats | float = 0.0) -> Floats:
        """With a further normal error of this variance."""
        first, second = self.smearing
        if self.kind == "log":
            return np.asarray(first * np.exp(self.rate * center + self.rate**2 * variance / 2) - self.shift)
        center = np.maximum(center, 0)
        return np.asarray(center * (center + 2 * first) + second + variance - self.shift)

    def without_residuals(self) -> "Transform":
        return self.model_copy(update={"smearing": (1.0, 1.0) if self.kind == "log" else (0.0, 0.0)})
