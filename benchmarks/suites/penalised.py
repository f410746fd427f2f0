"""Smooths, penalties, many classes and wide bases over HTTP, against mgcv, glmnet, scikit-learn and glum."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
import polars as pl

from benchmarks import deviance, problems, report
from benchmarks.client import Json, Request, deviance_of, json_request
from benchmarks.context import Context
from benchmarks.peers import penalised, with_r
from benchmarks.peers.field import Entry, fastest
from benchmarks.peers.rival import Goal, Rival
from benchmarks.problems import FACTOR, Problem
from benchmarks.report import Table
from benchmarks.summary import Result
from benchmarks.workloads import TARGET

TARGET_SMOOTHS = 3
TARGET_OTHERS = 2
MEMORY_ALLOWANCE = 2**30
# Each library has its own splines, so their deviances differ by a few units however far they converge.
SMOOTHS_DEVIANCE_GAP = 10


@dataclass(frozen=True)
class Run:
    """The service's fit to a problem."""

    context: Context
    problem: Problem
    frame: pl.DataFrame
    request: Request
    seconds: float
    reply: Json

    @property
    def fit(self) -> Json:
        return self.reply["fits"][TARGET]

    def scaled_weights(self) -> np.ndarray:
        """The weights that a penalty sees: those of columns with a standard deviation of 1."""
        spreads = {name: self.frame[name].std(ddof=0) for name in self.problem.numbers}
        if FACTOR in self.frame.columns:
            shares = self.frame[FACTOR].value_counts(normalize=True).iter_rows()
            spreads |= {f"{FACTOR}[{level}]": np.sqrt(share * (1 - share)) for level, share in shares}
        rows = [row for row in self.fit["coefficients"] if row["name"] != "intercept"]
        return np.array([row["estimate"] * spreads[row["name"]] for row in rows])

    def against(
        self,
        rivals: tuple[Rival, ...],
        note: str,
        *,
        penalty: float = 0.0,
        chosen: dict[str, Any] | None = None,
        detail: tuple[str, float] | None = None,
        target: float = TARGET_OTHERS,
        tolerance: float = deviance.TOLERANCE,
    ) -> Iterator[Table | Result]:
        """A row for the service and one for each rival. `detail` names one more figure to compare, and gives ours."""
        reached = deviance_of(self.reply) + 2 * self.frame.height * penalty
        goal = Goal(self.problem.name, reached * (1 + tolerance), chosen or {})
        entries = self.context.field.challenge(rivals, self.frame, goal)
        best = fastest(entries)

        def shown(value: float | None) -> list[str]:
            return [] if detail is None else [report.ABSENT if value is None else f"{value:.5g}"]

        def row(entry: Entry) -> list[str]:
            outcome = entry.outcome
            ratio = None if outcome.fault else report.ratio(outcome.seconds, self.seconds)
            gap = deviance.excess(outcome.deviance, reached)
            return [
                *(entry.peer.library, entry.peer.settings, report.duration(outcome.seconds)),
                f"{report.at_least(ratio, target)} (fastest)" if entry is best else report.times(ratio),
                report.judged(report.difference(gap), gap is None or gap >= -tolerance),
                *shown(outcome.detail),
                *(report.difference(outcome.tolerance), outcome.fault or ""),
            ]

        title, ratio = (
            f"{self.problem.title}, {self.frame.height:,} rows",
            report.ratio(best.outcome.seconds, self.seconds),
        )
        yield Result(
            "Smooths, penalties and wide models", title, report.duration(self.seconds), str(best), ratio, target
        )
        yield Table(
            title,
            f"A peer counts when its deviance, with any penalty, is at most {tolerance:.0e} above glmserve's. {note}",
            [
                *("Library", "Settings", "Time", f"Ratio (≥ {target}×)", "Excess deviance"),
                *(detail[:1] if detail else ()),
                *("Tolerance", "Not counted"),
            ],
            [
                ["glmserve", "over HTTP", report.duration(self.seconds), "", "", *shown(detail and detail[1]), "", ""],
                *map(row, entries),
            ],
        )


def _section(
    problem: Problem,
) -> Callable[[Callable[[Run], Iterator[Table | Result]]], Callable[[Context], Iterator[Table | Result]]]:
    """Makes a section that fits the problem, if it is selected, and hands the fit on to be compared."""

    def decorate(compare: Callable[[Run], Iterator[Table | Result]]) -> Callable[[Context], Iterator[Table | Result]]:
        @wraps(compare)
        def section(context: Context) -> Iterator[Table | Result]:
            if problem.name not in context.selected:
                return
            frame = problem.generate(context.rows)
            request = json_request("/fit", {**problem.request(), "dataset_id": context.client.upload(frame)})
            ours = context.client.best(request)
            yield from compare(Run(context, problem, frame, request, ours.seconds, ours.value))

        return section

    return decorate


@_section(problems.SMOOTHS)
def smooths(run: Run) -> Iterator[Table | Result]:
    yield from run.against(
        with_r.SMOOTHS + penalised.SMOOTHS,
        "Each library chooses the smoothness by REML, for splines of its own.",
        detail=("edf", run.fit["statistics"]["edf"]),
        target=TARGET_SMOOTHS,
        tolerance=SMOOTHS_DEVIANCE_GAP / deviance_of(run.reply),
    )


@_section(problems.LASSO)
def lasso(run: Run) -> Iterator[Table | Result]:
    strength, path = run.fit["penalty"]["strength"], run.fit["penalty"]["path"]
    yield from run.against(
        with_r.LASSO,
        f"Both are taken at the strength that glmserve chose, {strength:.3g}, from a path of {len(path)}. The held-out "
        "deviance is the least along each library's path, on its own folds.",
        penalty=strength * np.abs(run.scaled_weights()).sum(),
        chosen={"strength": strength, "strengths": [step["strength"] for step in path]},
        detail=("Held-out deviance", min(step["deviance"] for step in path)),
    )


@_section(problems.RIDGE)
def ridge(run: Run) -> Iterator[Table | Result]:
    peak = run.context.server.peak_memory(lambda: run.context.client.send(run.request))
    beyond = peak - int(run.frame.estimated_size())
    memory = report.judged(f"{report.size(beyond)} of {report.size(MEMORY_ALLOWANCE)}", beyond <= MEMORY_ALLOWANCE)
    yield from run.against(
        penalised.RIDGE,
        f"The factor has {run.frame[FACTOR].n_unique():,} levels and the strength is {problems.RIDGE_STRENGTH}. The "
        f"peak PSS of all the server's processes, less the dataset's size, is {memory}.",
        penalty=problems.RIDGE_STRENGTH * (run.scaled_weights() ** 2).sum() / 2,
    )


@_section(problems.MULTINOMIAL)
def multinomial(run: Run) -> Iterator[Table | Result]:
    yield from run.against(penalised.MULTINOMIAL, "Only glmserve gives standard errors.")


@_section(problems.BUMPS)
def bumps(run: Run) -> Iterator[Table | Result]:
    note = "The peer's time includes evaluating the bumps, but not placing them."
    yield from run.against(penalised.BUMPS, note, chosen=run.reply["terms"][-1]["learned"])


SECTIONS = (smooths, lasso, ridge, multinomial, bumps)
