"""Correct models of rows in groups."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from benchmarks.study.scenarios import Body


@dataclass(frozen=True)
class GroupModel:
    """The slope of x is `slope`. With `between`, x is a treatment of half the groups, and else it varies by row."""

    name: str
    formula: str
    family: str
    n_groups: int
    size: int
    deviation: float
    slope: float = 1.0
    between: bool = False
    n_models: int = 500

    def body(self, rng: np.random.Generator) -> Body:
        g = np.arange(self.n_groups * self.size) // self.size
        x = g % 2 * 1.0 if self.between else rng.normal(size=len(g))
        effects = rng.normal(0, self.deviation, (2, self.n_groups))[:, g]
        eta = (self.slope + ("x |" in self.formula.partition("(")[2]) * effects[1] / 2) * x + effects[0] - 0.5
        draws = {
            "gaussian": lambda: rng.normal(eta),
            "binomial": lambda: rng.binomial(1, expit(eta)),
            "poisson": lambda: rng.poisson(np.exp(eta)),
        }
        return {"data": {"g": g, "x": x, "y": draws[self.family]()}, "formula": self.formula, "family": self.family}


_INTERCEPTS = "y ~ x + (1 | g)"
GROUP_MODELS = (
    GroupModel("Six clusters of 20, no effect", _INTERCEPTS, "gaussian", 6, 20, 1, 0, between=True, n_models=4000),
    GroupModel("The same, SD 0.3", _INTERCEPTS, "gaussian", 6, 20, 0.3, 0, between=True, n_models=4000),
    GroupModel("Binary, 300 groups of 4, SD 2", _INTERCEPTS, "binomial", 300, 4, 2),
    GroupModel("Binary, 300 groups of 4, SD 1", _INTERCEPTS, "binomial", 300, 4, 1),
    GroupModel("Poisson, 200 groups of 5", _INTERCEPTS, "poisson", 200, 5, 0.7, 0.5),
    GroupModel("Random slopes, 30 groups of 8", "y ~ x + (1 + x | g)", "gaussian", 30, 8, 1),
    GroupModel("Absorbed, 300 pairs", "y ~ x | g", "gaussian", 300, 2, 1),
    GroupModel("Absorbed Poisson, 100 groups of 12", "y ~ x | g", "poisson", 100, 12, 0.7, 0.5),
)
