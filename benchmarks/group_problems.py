"""Seeded problems with absorbed and random effects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks import deviance

Generator = np.random.Generator
Columns = dict[str, np.ndarray]

YEARS, WORKERS_PER_FIRM = 10, 25
# A worker who moves nearby goes no more than this many firms along a line.
NEARBY = 3


@dataclass(frozen=True)
class GroupProblem:
    """A peer counts if its deviance is no more than the share `tolerance` above the service's."""

    name: str
    title: str
    share: float  # of the rows of the large workloads
    draw: Callable[[Generator, int], Columns]
    fields: dict[str, Any]
    peers: tuple[str, ...]
    target: float
    tolerance: float = deviance.TOLERANCE

    def generate(self, rows: int, seed: int = 0) -> pl.DataFrame:
        return pl.DataFrame(self.draw(np.random.default_rng(seed), round(rows * self.share)))

    def request(self) -> dict[str, Any]:
        return self.fields


def _workers(rng: Generator, n_rows: int, *, moves_nearby: bool = False, counts: bool = False) -> Columns:
    """The inputs are related to the effects, so that leaving those out would be wrong."""
    n_workers = n_rows // YEARS
    n_firms = n_workers // WORKERS_PER_FIRM
    worker, year = np.divmod(np.arange(n_workers * YEARS), YEARS)
    firm = rng.integers(n_firms, size=(n_workers, YEARS))
    if moves_nearby:
        moves = (
            (rng.random(firm.shape) < 0.05) * rng.integers(1, NEARBY + 1, firm.shape) * rng.choice([-1, 1], firm.shape)
        )
        firm = (firm[:, :1] + moves.cumsum(axis=1)).clip(0, n_firms - 1)
    firm = firm.ravel()
    effects = rng.normal(size=n_workers)[worker] + rng.normal(size=n_firms)[firm] + rng.normal(size=YEARS)[year]
    inputs = rng.normal(size=(3, len(firm))) + 0.3 * effects
    eta = np.array([0.5, -0.3, 0.2]) @ inputs + effects
    y = rng.poisson(np.exp(0.5 + eta / 3)).astype(np.float64) if counts else rng.normal(eta)
    return {"y": y, **{f"x{j}": own for j, own in enumerate(inputs)}, "worker": worker, "year": year, "firm": firm}


def _slopes(rng: Generator, n_rows: int) -> Columns:
    g, x = rng.integers(n_rows // 25, size=n_rows), rng.normal(1, 1, n_rows)
    effects = rng.normal(size=(n_rows // 25, 2)) @ [[1, 0.15], [0, 0.5]]
    return {"y": rng.normal(1 + effects[g, 0] + (0.5 + effects[g, 1]) * x), "x": x, "g": g}


def _crossed(rng: Generator, n_rows: int) -> Columns:
    sizes = n_rows * 8 // 150, n_rows * 12 // 1500
    g, h, x = *(rng.integers(size, size=n_rows) for size in sizes), rng.normal(size=n_rows)
    eta = 0.5 * x + rng.normal(0, 0.7, sizes[0])[g] + rng.normal(0, 0.4, sizes[1])[h]
    return {"y": rng.normal(eta), "x": x, "g": g, "h": h}


def _binary(rng: Generator, n_rows: int) -> Columns:
    g, x = rng.integers(n_rows // 20, size=n_rows), rng.normal(size=n_rows)
    chance = expit(0.8 * x - 0.5 + rng.normal(size=n_rows // 20)[g])
    return {"y": (rng.random(n_rows) < chance).astype(np.float64), "x": x, "g": g}


_PANEL = {"formula": "y ~ x0 + x1 + x2 | worker + year + firm", "covariance": {"type": "cluster", "by": "worker"}}
_FIXEST = ("fixest", "pyfixest")

GROUP_PROBLEMS = (
    GroupProblem("absorbed", "Workers, years and firms absorbed, clustered", 1, _workers, _PANEL, _FIXEST, 2),
    GroupProblem(
        "few_movers",
        "The same, when 5% move a year, nearby",
        1,
        partial(_workers, moves_nearby=True),
        _PANEL,
        _FIXEST,
        10,
    ),
    GroupProblem(
        "absorbed_counts",
        "The first, as Poisson",
        1,
        partial(_workers, counts=True),
        {**_PANEL, "family": "poisson"},
        _FIXEST,
        2,
    ),
    GroupProblem(
        "slopes", "`(1 + x \\| g)`, 25 rows to a group", 0.5, _slopes, {"formula": "y ~ x + (1 + x | g)"}, ("lme4",), 20
    ),
    GroupProblem(
        "crossed",
        "Crossed, 8,000 × 1,200 levels",
        0.15,
        _crossed,
        {"formula": "y ~ x + (1 | g) + (1 | h)"},
        ("lme4",),
        5,
    ),
    GroupProblem(
        "binary_groups",
        "Binary `(1 \\| g)`, 20 rows to a group",
        0.2,
        _binary,
        {"formula": "y ~ x + (1 | g)", "family": "binomial"},
        ("glmmTMB", "lme4"),
        10,
        tolerance=0.01,  # the peers count though they stop at Laplace's approximation
    ),
)
