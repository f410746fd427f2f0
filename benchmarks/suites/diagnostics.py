"""Diagnostics and robust covariances against the service's own fit, and a bias-variance sweep against mlxtend."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from mlxtend.evaluate import bias_variance_decomp
from sklearn.base import BaseEstimator
from sklearn.linear_model import LinearRegression

from benchmarks import report, timing
from benchmarks.client import json_request
from benchmarks.context import Context
from benchmarks.peers.with_sklearn import least_squares
from benchmarks.report import Table
from benchmarks.summary import Result
from benchmarks.workloads import SWEEP, TARGET

GROUP, CHECKS_TARGET = "Diagnostics", 3
CLUSTERS = 1000
COVARIANCES = ({"type": "HC3"}, {"type": "cluster", "by": "cluster"})

SWEEP_TARGET = 10
TRAINING_ROWS = 8000
HELD_OUT_ROWS = 2000
REPLICATES = 200
DEGREES = range(1, 11)


def checks(context: Context) -> Iterator[Table | Result]:
    """Against the service's own time to fit the model. Rows fall into clusters at random."""
    results = []
    for workload, frame in context.workloads():
        clusters = np.random.default_rng(1).integers(CLUSTERS, size=frame.height)
        body = context.stored_fit(workload, frame.with_columns(cluster=clusters))
        fit = context.client.best(json_request("/fit", body))
        checking = context.client.best(json_request("/diagnostics", {"model_id": fit.value["model_id"]})).seconds
        costs = {"Default diagnostics": (checking, CHECKS_TARGET)}
        for covariance in COVARIANCES:
            extra = context.client.best(json_request("/fit", {**body, "covariance": covariance})).seconds - fit.seconds
            costs[f"The time that {covariance['type']} errors add"] = max(extra, 1e-3), 1
        results += [
            Result(
                group,
                workload.title,
                report.duration(seconds),
                f"{fits} × {report.duration(fit.seconds)} for the fit",
                fits * fit.seconds / seconds,
            )
            for group, (seconds, fits) in costs.items()
        ]
    for group in sorted({result.group for result in results}):
        worst = min((result for result in results if result.group == group), key=lambda result: result.ratio)
        yield replace(worst, group=GROUP, case=f"{group}, at worst ({worst.case})")
    yield Table(
        "Diagnostics and robust errors",
        "",
        ["What", "Workload", "Time", "Allowed"],
        [[r.group, r.case, r.ours, r.against] for r in results],
    )


def sweep(context: Context) -> Iterator[Result]:
    if SWEEP not in context.selected:
        return
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, TRAINING_ROWS + HELD_OUT_ROWS)
    frame = pl.DataFrame({"x": x, TARGET: rng.normal(np.sin(np.pi * x), 0.3)})
    training, held_out = frame.head(TRAINING_ROWS), frame.tail(HELD_OUT_ROWS)
    ours = _our_sweep(context, training, held_out)
    seconds = gap = None
    if context.field.enabled:
        loops = (partial(_mlxtend_sweep, model, training, held_out) for model in (LinearRegression(), least_squares()))
        theirs = min(map(timing.best, loops), key=lambda timed: timed.seconds)
        seconds, gap = theirs.seconds, float(np.max(np.abs(np.divide(theirs.value, ours.value) - 1)))
    case = f"A bias–variance sweep: {len(DEGREES)} degrees, {REPLICATES} replicates"
    against = f"{report.duration(seconds)} mlxtend" + ("" if gap is None else f", whose errors are within {gap:.1%}")
    yield Result(GROUP, case, report.duration(ours.seconds), against, report.ratio(seconds, ours.seconds), SWEEP_TARGET)


def _our_sweep(context: Context, training: pl.DataFrame, held_out: pl.DataFrame) -> timing.Timed[list[float]]:
    client = context.client
    basis = [{"type": "polynomial", "inputs": ["x"], "degree": 3}]
    model = client.send(json_request("/fit", {"dataset_id": client.upload(training), "target": TARGET, "basis": basis}))
    options = {"replicates": REPLICATES, "sweep": {"basis": 0, "parameter": "degree", "values": list(DEGREES)}}
    body = {"model_id": model["model_id"], "dataset_id": client.upload(held_out), "bias_variance": options}
    timed = client.best(json_request("/diagnostics", body))
    curve = timed.value["diagnostics"][TARGET]["bias_variance"]["curve"]
    return timing.Timed(timed.seconds, [point["error"] for point in curve])


def _mlxtend_sweep(model: BaseEstimator, training: pl.DataFrame, held_out: pl.DataFrame) -> list[float]:
    errors = []
    for degree in DEGREES:
        arrays = []
        for part in (training, held_out):
            arrays += [np.vander(part["x"].to_numpy(), degree + 1)[:, :-1].copy(), part[TARGET].to_numpy()]
        errors.append(bias_variance_decomp(model, *arrays, loss="mse", num_rounds=REPLICATES, random_seed=0)[0])
    return errors


SECTIONS = (checks, sweep)
