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

from benchmarks import report, timing
from benchmarks.client import deviance_of, json_request, multipart_request
from benchmarks.context import Context
from benchmarks.data import generate
from benchmarks.peers.field import fastest
from benchmarks.summary import Result
from benchmarks.workloads import POISSON_FACTORS, SMALL_FIT, TARGET, Family, Workload

FormulaFit = Callable[[str, pd.DataFrame], Any]

GROUP, FILE_TARGET = "Sending the rows with the fit", 2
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


def files(context: Context) -> Iterator[Result]:
    if POISSON_FACTORS.name not in context.selected:
        return
    frame = generate(POISSON_FACTORS, context.rows)
    for name, content_type, write, read in FORMATS:
        write(frame, buffer := io.BytesIO())
        file = buffer.getvalue()
        ours = context.client.best(multipart_request("/fit", POISSON_FACTORS.request(), file, content_type))
        context.client.delete_created()
        peer = fastest(context.field.race(POISSON_FACTORS, frame, deviance_of(ours.value), standard_errors=True))
        reading = timing.best(partial(read, file)).seconds
        ratio = report.ratio(peer.outcome.seconds and reading + peer.outcome.seconds, ours.seconds)
        case, against = (
            f"{frame.height:,} rows as {name}, {report.size(len(file))}",
            f"{report.duration(reading)} polars + {peer}",
        )
        yield Result(GROUP, case, report.duration(ours.seconds), against, ratio, FILE_TARGET)


def large_json(context: Context) -> Iterator[Result]:
    if POISSON_FACTORS.name not in context.selected:
        return
    frame = generate(POISSON_FACTORS, context.rows // 10)
    fitting = context.client.best(json_request("/fit", context.stored_fit(POISSON_FACTORS, frame))).seconds
    for layout, build in (("columns", partial(frame.to_dict, as_series=False)), ("row objects", frame.to_dicts)):
        request = json_request("/fit", {**POISSON_FACTORS.request(), "data": build()})
        ours = context.client.best(request).seconds
        budget = 2 * timing.best(partial(orjson.loads, request.body)).seconds + fitting
        case, against = (
            f"{frame.height:,} rows as JSON {layout}",
            f"{report.duration(budget)}, two `orjson.loads` and the fit by ID",
        )
        yield Result(GROUP, case, report.duration(ours), against, budget / ours)


def small_json(context: Context) -> Iterator[Result]:
    for family in FORMULA_FITS if SMALL_FIT in context.selected else ():
        workload = Workload(SMALL_FIT, "", family, n_numbers=3, levels=(4,))
        frame = generate(workload, SMALL_ROWS)
        formula = f"{TARGET} ~ {' + '.join(workload.numbers + workload.factors)}"
        request = json_request("/fit", {"formula": formula, "family": family, "data": frame.to_dict(as_series=False)})
        ours = timing.median(partial(context.client.send, request), SMALL_REPEATS).seconds
        fits = (partial(_with_errors, fit, formula, frame.to_pandas()) for fit in FORMULA_FITS[family])
        theirs = min(timing.median(fit, SMALL_REPEATS).seconds for fit in fits)
        case = f"A {family} formula on {SMALL_ROWS} rows, stored durably"
        yield Result(GROUP, case, report.duration(ours), f"{report.duration(theirs)} statsmodels", theirs / ours)


def _with_errors(fit: FormulaFit, formula: str, table: pd.DataFrame) -> Any:
    result = fit(formula, table)
    _ = result.bse
    return result


SECTIONS = (files, large_json, small_json)
