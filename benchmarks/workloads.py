"""The models that are timed."""

from dataclasses import dataclass
from typing import Any, Literal

TARGET = "y"
TWEEDIE_POWER = 1.5
SPLINE_DF = 12
FACTOR_LEVELS = (4, 6, 8, 12, 24, 50, 100, 200)

Family = Literal["gaussian", "binomial", "poisson", "tweedie"]


@dataclass(frozen=True)
class Workload:
    name: str
    family: Family
    n_numbers: int
    levels: tuple[int, ...] = ()
    splines: bool = False

    @property
    def numbers(self) -> list[str]:
        return [f"x{j}" for j in range(self.n_numbers)]

    @property
    def factors(self) -> list[str]:
        return [f"g{j}" for j in range(len(self.levels))]

    def is_plain(self) -> bool:
        """Whether the design is the numbers as they are."""
        return not self.levels and not self.splines

    def request(self) -> dict[str, Any]:
        """The body of `POST /fit`, without its data."""
        if self.splines:
            basis = [{"type": "bspline", "inputs": [name], "df": SPLINE_DF} for name in self.numbers]
        else:
            basis = [{"type": "linear", "inputs": self.numbers}]
        if self.factors:
            basis.append({"type": "categorical", "inputs": self.factors})
        power = {"power": TWEEDIE_POWER} if self.family == "tweedie" else {}
        return {"target": TARGET, "family": self.family, "basis": basis, **power}


POISSON_FACTORS = Workload("poisson-factors", "poisson", 5, FACTOR_LEVELS)

WORKLOADS = (
    Workload("least-squares", "gaussian", 50),
    Workload("logistic", "binomial", 50),
    POISSON_FACTORS,
    Workload("tweedie-factors", "tweedie", 5, FACTOR_LEVELS),
    Workload("poisson-splines", "poisson", 6, splines=True),
)

SMALL_FIT = "small-fit"
SWEEP = "sweep"
NAMES = (*(workload.name for workload in WORKLOADS), SMALL_FIT, SWEEP)
