"""The request's say over an iteration, and the record of its steps."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats
from glmserve.core.errors import RefusalError


class Step(TypedDict):
    """`loss` is the deviance and any penalty over twice the total weight. The gradient is in conditioned weights."""

    iteration: int
    loss: float
    gradient_norm: float


@dataclass(frozen=True)
class Controls:
    """Steps are appended to `trace` if there is one."""

    max_iterations: int | None = None
    tolerance: float | None = None
    learning_rate: float | None = None
    trace: list[Step] | None = None

    def record(self, loss: float, score: Floats, total_weight: float) -> None:
        if self.trace is not None:
            norm = float(np.linalg.norm(score)) / total_weight
            self.trace.append(Step(iteration=len(self.trace), loss=loss / (2 * total_weight), gradient_norm=norm))

    def not_converged(self, cause: str, remedy: str) -> RefusalError:
        extras = {} if self.trace is None else {"trace": self.trace}
        return RefusalError("not_converged", f"The fit did not converge: {cause}. {remedy}", extras)
