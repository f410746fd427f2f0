"""All the average slopes of a logistic model, against the service's own fit and against statsmodels."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import statsmodels.api as sm
from scipy.special import expit

from benchmarks import report, timing
from benchmarks.client import json_request
from benchmarks.context import Context
from benchmarks.report import Table
from benchmarks.suites.scripted import MEMORY_ALLOWANCE
from benchmarks.summary import Result

HEADING, N_INPUTS, MOST_FITS = "Average effects", 10, 5


def slopes(context: Context) -> Iterator[Table | Result]:
    """statsmodels cannot follow an input into an interaction, so it is given the model without one."""
    rng, client, n_rows = np.random.default_rng(0), context.client, context.rows * 3 // 10
    x, names = rng.normal(size=(n_rows, N_INPUTS)), [f"x{place}" for place in range(N_INPUTS)]
    y = rng.binomial(1, expit(x @ rng.normal(0, 0.3, N_INPUTS) + 0.3 * x[:, 0] * x[:, 1]))
    frame = pl.DataFrame(x, names).with_columns(y=y)
    body = {"dataset_id": client.upload(frame), "formula": f"y ~ {' + '.join(names)} + x0:x1", "family": "binomial"}
    fit = client.best(json_request("/fit", body))
    request = json_request("/effects", {"model_id": fit.value["model_id"]})
    seconds, case = client.best(request).seconds, f"Logistic, {N_INPUTS} slopes, {n_rows:,} rows"
    ours, allowed = report.duration(seconds), frame.estimated_size() + MEMORY_ALLOWANCE
    against = f"{MOST_FITS} × {report.duration(fit.seconds)} for the fit"
    yield Result(HEADING, case, ours, against, MOST_FITS * fit.seconds / seconds)
    if context.field.enabled:
        theirs = timing.best(sm.Logit(y, sm.add_constant(x)).fit(disp=False).get_margeff).seconds
        yield Result(HEADING, "The same", ours, f"{report.duration(theirs)} statsmodels", theirs / seconds)
    peak = context.server.peak_memory(lambda: client.send(request))
    yield Result(
        HEADING, "Its peak memory", report.size(peak), f"{report.size(allowed)}, the data and 1 GiB", allowed / peak
    )
    client.delete_created()


SECTIONS = (slopes,)
