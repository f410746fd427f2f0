"""`POST /fit` with its data in the request: large files, large JSON and small JSON."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import orjson
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf
from statsmodels.genmod.families import Poisson

from benchmarks import deviance, report, timing
from benchmarks.client import deviance_of, json_request, multipart_request, raw_request
from benchmarks.context import Context
from benchmarks.data import generate
from benchmarks.peers.field import fastest
from benchmarks.report import Table
from benchmarks.workloads import POISSON_FACTORS, SMALL_FIT, TARGET, Family, Workload

FormulaFit = Callable[[str, pd.DataFrame], Any]

FILE_TARGET = 2
FORMATS = (
    ("CSV", "text/csv", pl.DataFrame.write_csv, pl.read_csv),
    ("Parquet", "application/vnd.apache.parquet", pl.DataFrame.write_parquet, pl.read_parquet),
)

SMALL_ROWS = 200
SMALL_REPEATS = 200
FORMULA_FITS: dict[Family, tuple[FormulaFit, ...]] = {
    "gaussian": (lambda formula, table: smf.ols(formula, table).fit(),),
    "poisson": (
        lambda formula, table: smf.glm(formula, table, family=Poisson()).fit(),
        lambda formula, table: smf.poisson(formula, table).fit(disp=False),
    ),
}


def files(context: Context) -> Iterator[Table]:
    if POISSON_FACTORS.name not in context.selected:
        return
    frame = generate(POISSON_FACTORS, context.rows)
    table = Table(
        f"Uploading and fitting {frame.height:,} rows of {frame.width} columns",
        f"One request for {POISSON_FACTORS.name}, against polars reading the same bytes from memory plus the fastest "
        "peer's fit with standard errors.",
        ["File", "Sent as", "glmserve", "polars' read", "Peer's fit", f"Ratio (≥ {FILE_TARGET}×)", "Deviance gap"],
    )
    for name, content_type, write, read in FORMATS:
        buffer = io.BytesIO()
        write(frame, buffer)
        file = buffer.getvalue()
        reading = timing.best(partial(read, file)).seconds if context.field.enabled else None
        for way, encode in (("raw body", raw_request), ("multipart", multipart_request)):
            ours = context.client.best(encode("/fit", POISSON_FACTORS.request(), file, content_type))
            context.client.delete_created()
            reached = deviance_of(ours.value)
            peer = fastest(context.field.race(POISSON_FACTORS, frame, reached, standard_errors=True))
            theirs = None if peer.outcome.seconds is None else reading + peer.outcome.seconds
            verdict = report.at_least(report.ratio(theirs, ours.seconds), FILE_TARGET)
            gap = deviance.agreement([peer.outcome.deviance], reached)
            durations = map(report.duration, (ours.seconds, reading))
            table.rows.append([f"{name}, {report.size(len(file))}", way, *durations, str(peer), verdict, gap])
    yield table


def large_json(context: Context) -> Iterator[Table]:
    if POISSON_FACTORS.name not in context.selected:
        return
    frame = generate(POISSON_FACTORS, context.rows // 10)
    fitting = context.client.best(json_request("/fit", context.stored_fit(POISSON_FACTORS, frame))).seconds
    table = Table(
        f"A JSON body of {frame.height:,} rows",
        "The budget is twice a bare `orjson.loads` of the body, plus the same fit by `dataset_id`.",
        ["Data as", "glmserve", "orjson.loads", "Fit by ID", "Budget", "Share of budget (≤ 1×)"],
    )
    for layout, build in (("columns", partial(frame.to_dict, as_series=False)), ("row objects", frame.to_dicts)):
        request = json_request("/fit", {**POISSON_FACTORS.request(), "data": build()})
        ours = context.client.best(request).seconds
        parsing = timing.best(partial(orjson.loads, request.body)).seconds
        budget = 2 * parsing + fitting
        durations = map(report.duration, (ours, parsing, fitting, budget))
        table.rows.append([f"{layout}, {report.size(len(request.body))}", *durations, report.at_most(ours / budget, 1)])
    yield table


def small_json(context: Context) -> Iterator[Table]:
    if SMALL_FIT in context.selected:
        yield Table(
            f"A formula on {SMALL_ROWS} rows",
            f"Three numbers and a factor, sent as JSON and stored in SQLite; the median of {SMALL_REPEATS} requests on "
            "one connection, against statsmodels' formula fit with standard errors.",
            ["Family", "glmserve", "statsmodels", "Ratio (≥ 1×)", "Deviance gap"],
            [_small_row(context, family) for family in FORMULA_FITS],
        )


def _small_row(context: Context, family: Family) -> list[str]:
    workload = Workload(SMALL_FIT, family, n_numbers=3, levels=(4,))
    frame = generate(workload, SMALL_ROWS)
    formula = f"{TARGET} ~ {' + '.join(workload.numbers + workload.factors)}"
    request = json_request("/fit", {"formula": formula, "family": family, "data": frame.to_dict(as_series=False)})
    ours = timing.median(partial(context.client.send, request), SMALL_REPEATS)
    seconds = reached = None
    if context.field.enabled:
        fits = (partial(_with_errors, fit, formula, frame.to_pandas()) for fit in FORMULA_FITS[family])
        theirs = min((timing.median(fit, SMALL_REPEATS) for fit in fits), key=lambda timed: timed.seconds)
        seconds, reached = theirs.seconds, deviance.of_means(family, frame[TARGET].to_numpy(), theirs.value.predict())
    return [
        family,
        *map(report.duration, (ours.seconds, seconds)),
        report.at_least(report.ratio(seconds, ours.seconds), 1),
        deviance.agreement([reached], deviance_of(ours.value)),
    ]


def _with_errors(fit: FormulaFit, formula: str, table: pd.DataFrame) -> Any:
    result = fit(formula, table)
    _ = result.bse
    return result


SECTIONS = (files, large_json, small_json)
