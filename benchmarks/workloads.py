"""The models that are timed."""

from dataclasses import dataclass
from typing import Any, Literal

TARGET = "y"
TWEEDIE_POWER, THETA = 1.5, 2.0
SPLINE_DF, DEGREE, HARMONICS, PERIOD, BUMPS = 12, 4, 3, 4.0, 8
FACTOR_LEVELS = (4, 6, 8, 12, 24, 50, 100, 200)

Family = Literal["gaussian", "binomial", "poisson", "tweedie", "gamma", "inverse_gaussian", "negative_binomial"]
Basis = Literal["linear", "bspline", "hat", "polynomial", "fourier", "gaussian"]

_BASIS_FIELDS: dict[Basis, dict[str, Any]] = {
    "bspline": {"df": SPLINE_DF},
    "hat": {"count": SPLINE_DF},
    "polynomial": {"degree": DEGREE},
    "fourier": {"period": PERIOD, "harmonics": HARMONICS},
    "gaussian": {"count": BUMPS},
}


@dataclass(frozen=True)
class Workload:
    """`crossed` gives each number a slope for each level of the first factor. `share` is of the run's rows."""

    name: str
    title: str
    family: Family
    n_numbers: int
    levels: tuple[int, ...] = ()
    basis: Basis = "linear"
    link: str | None = None
    crossed: bool = False
    n_targets: int = 1
    robust: bool = False
    is_sorted: bool = False
    share: float = 1.0

    @property
    def numbers(self) -> list[str]:
        return [f"x{j}" for j in range(self.n_numbers)]

    @property
    def factors(self) -> list[str]:
        return [f"g{j}" for j in range(len(self.levels))]

    @property
    def targets(self) -> list[str]:
        return [TARGET, *(f"{TARGET}{j}" for j in range(1, self.n_targets))]

    @property
    def curved(self) -> bool:
        return self.basis != "linear"

    def is_plain(self) -> bool:
        """Whether the design is the numbers as they are."""
        return not self.levels and not self.curved

    def request(self) -> dict[str, Any]:
        """The body of `POST /fit`, without its data."""
        basis = [{"type": "linear", "inputs": self.numbers}]
        if self.curved:
            basis = [{"type": self.basis, "inputs": [name], **_BASIS_FIELDS[self.basis]} for name in self.numbers]
        if self.factors:
            basis.append({"type": "categorical", "inputs": self.factors})
        if self.crossed:
            basis.append({"type": "interaction", "of": [basis[0], {"type": "categorical", "inputs": self.factors[:1]}]})
        fields = {"tweedie": {"power": TWEEDIE_POWER}, "negative_binomial": {"theta": THETA}}.get(self.family, {})
        fields |= {"link": self.link} if self.link else {}
        fields |= {"covariance": {"type": "HC1"}} if self.robust else {}
        return {"target": self.targets, "family": self.family, "basis": basis, **fields}


POISSON_FACTORS = Workload("poisson-factors", "Poisson, 5 numbers and 8 factors", "poisson", 5, FACTOR_LEVELS)

WORKLOADS = (
    Workload("least-squares", "Least squares, 50 numbers", "gaussian", 50),
    Workload("logistic", "Logistic, 50 numbers", "binomial", 50),
    POISSON_FACTORS,
    Workload("tweedie-factors", "Tweedie, 5 numbers and 8 factors", "tweedie", 5, FACTOR_LEVELS),
    Workload("poisson-splines", "Poisson, 6 splines of 12 df", "poisson", 6, basis="bspline"),
)

SHAPES = (
    Workload("narrow", "Least squares, 15 numbers", "gaussian", 15),
    Workload("wide", "Least squares, 300 numbers", "gaussian", 300, share=0.5),
    Workload("narrow-logistic", "Logistic, 15 numbers, sorted by target", "binomial", 15, is_sorted=True),
    Workload("wide-logistic", "Logistic, 150 numbers", "binomial", 150, share=0.5),
    Workload("probit", "Probit, 20 numbers", "binomial", 20, link="probit"),
    Workload("cloglog", "Complementary log-log, 20 numbers", "binomial", 20, link="cloglog", share=0.5),
    Workload("poisson", "Poisson, 25 numbers", "poisson", 25),
    Workload("gamma", "Gamma, 20 numbers and 2 factors", "gamma", 20, (5, 30), share=0.5),
    Workload("inverse-gaussian", "Inverse Gaussian, 15 numbers", "inverse_gaussian", 15, share=0.5),
    Workload(
        "negative-binomial", "Negative binomial, 10 numbers and a factor", "negative_binomial", 10, (20,), share=0.5
    ),
    Workload("few-levels", "Least squares, 2 numbers and 3 small factors", "gaussian", 2, (3, 5, 9)),
    Workload("many-levels", "Poisson, 3 numbers and 1,500 levels, sorted", "poisson", 3, (1500, 10), is_sorted=True),
    Workload("crossed", "Logistic, 4 numbers crossed with 12 levels", "binomial", 4, (12,), crossed=True, share=0.5),
    Workload("targets", "Least squares, 30 numbers, 4 targets", "gaussian", 30, n_targets=4),
    Workload("robust", "Least squares, 30 numbers, HC1 errors", "gaussian", 30, robust=True),
    Workload("polynomials", "Least squares, 6 quartics", "gaussian", 6, basis="polynomial"),
    Workload("hats", "Least squares, 4 sets of 12 hats", "gaussian", 4, basis="hat"),
    Workload("fourier", "Least squares, 4 Fourier series", "gaussian", 4, basis="fourier"),
    Workload("bumps", "Logistic, 4 sets of 8 Gaussian bumps", "binomial", 4, basis="gaussian", share=0.5),
)

SMALL_FIT = "small-fit"
SWEEP = "sweep"
NAMES = (*(workload.name for workload in WORKLOADS + SHAPES), SMALL_FIT, SWEEP)
