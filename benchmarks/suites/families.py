"""Ordinal, zero-inflated, beta, dispersion and quantile models over HTTP, against R's packages and statsmodels."""

from collections.abc import Iterator

from benchmarks.context import Context
from benchmarks.joint_problems import JOINT_PROBLEMS
from benchmarks.report import Table
from benchmarks.suites.scripted import compared
from benchmarks.summary import Result


def several_predictors(context: Context) -> Iterator[Table | Result]:
    for problem in JOINT_PROBLEMS:
        if problem.name in context.selected:
            yield from compared(problem, "joint.R", "Models with several predictors", context)
            context.client.delete_created()


SECTIONS = (several_predictors,)
