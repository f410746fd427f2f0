"""Absorbed and random effects over HTTP, against fixest, pyfixest, lme4 and glmmTMB, and how they grow."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks import report
from benchmarks.client import json_request
from benchmarks.context import Context
from benchmarks.group_problems import GROUP_PROBLEMS
from benchmarks.report import Table
from benchmarks.suites.scripted import MEMORY_ALLOWANCE, compared
from benchmarks.summary import Result

HEADING = "Rows in groups"
MANY_LEVELS = "many_levels"
ROWS_PER_LEVEL, MOST_GROWTH = 4, 15
GROWING = {
    "`y ~ x \\| g`": {"formula": "y ~ x | g"},
    "`(1 \\| g)`": {"formula": "y ~ x + (1 | g)"},
    "Binary `(1 \\| g)`": {"formula": "y > 0 ~ x + (1 | g)", "family": "binomial"},
}


def against_peers(context: Context) -> Iterator[Table | Result]:
    for problem in GROUP_PROBLEMS:
        if problem.name in context.selected:
            yield from compared(problem, "groups.R", HEADING, context)
            context.client.delete_created()


def _with_levels(n_levels: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    g, x = rng.permutation(n_levels * ROWS_PER_LEVEL) % n_levels, rng.normal(size=n_levels * ROWS_PER_LEVEL)
    return pl.DataFrame({"y": rng.normal(x + rng.normal(size=n_levels)[g]), "x": x, "g": g})


def many_levels(context: Context) -> Iterator[Table | Result]:
    """As many levels as the large workloads have rows, against a tenth of them."""
    client = context.client
    for title, fields in GROWING.items() if MANY_LEVELS in context.selected else ():
        frames = _with_levels(context.rows // 10), _with_levels(context.rows)
        requests = [json_request("/fit", {**fields, "dataset_id": client.upload(frame)}) for frame in frames]
        tenth, whole = (client.best(request).seconds for request in requests)
        peak = context.server.peak_memory(lambda: client.send(requests[1]))  # noqa: B023
        allowed, case = (
            frames[1].estimated_size() + MEMORY_ALLOWANCE,
            f"{title}, {context.rows:,} levels of {ROWS_PER_LEVEL} rows",
        )
        against = f"{MOST_GROWTH} × {report.duration(tenth)} for a tenth"
        yield Result(HEADING, case, report.duration(whole), against, MOST_GROWTH * tenth / whole)
        yield Result(
            HEADING, "Its peak memory", report.size(peak), f"{report.size(allowed)}, the data and 1 GiB", allowed / peak
        )
        client.delete_created()


SECTIONS = (against_peers, many_levels)
