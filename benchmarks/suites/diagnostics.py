"""Diagnostics and robust covariances against the service's own fit, and a bias-variance sweep against mlxtend."""

from collections.abc import Iterator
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
from benchmarks.workloads import SWEEP, TARGET

CHECKS_TARGET = 3
CLUSTERS = 1000
COVARIANCES = ({"type": "HC3"}, {"type": "cluster", "by": "cluster"})

SWEEP_TARGET = 10
TRAINING_ROWS = 8000
HELD_OUT_ROWS = 2000
REPLICATES = 200
DEGREES = range(1, 11)


def checks(context: Context) -> Iterator[Table]:
    table = Table(
        f"Default diagnostics on {context.rows:,} rows",
        "Against the service's own time to fit the model.",
        ["Workload", "Fit", "Diagnostics", f"In fits (≤ {CHECKS_TARGET}×)"],
    )
    for workload, frame in context.workloads():
        fit = context.client.best(json_request("/fit", context.stored_fit(workload, frame)))
        seconds = context.client.best(json_request("/diagnostics", {"model_id": fit.value["model_id"]})).seconds
        verdict = report.at_most(seconds / fit.seconds, CHECKS_TARGET)
        table.rows.append([workload.name, report.duration(fit.seconds), report.duration(seconds), verdict])
    yield table


def covariances(context: Context) -> Iterator[Table]:
    table = Table(
        f"Robust covariances on {context.rows:,} rows",
        f"The time that each adds to the plain fit. Rows fall at random into {CLUSTERS:,} clusters.",
        ["Workload", "Plain fit", "HC3 adds", "In fits (≤ 1×)", "Cluster adds", "In fits (≤ 1×)"],
    )
    for workload, frame in context.workloads():
        clusters = np.random.default_rng(1).integers(CLUSTERS, size=frame.height)
        body = context.stored_fit(workload, frame.with_columns(cluster=clusters))
        plain = context.client.best(json_request("/fit", body)).seconds
        row = [workload.name, report.duration(plain)]
        for covariance in COVARIANCES:
            extra = context.client.best(json_request("/fit", {**body, "covariance": covariance})).seconds - plain
            row += [report.duration(extra), report.at_most(extra / plain, 1)]
        table.rows.append(row)
    yield table


def sweep(context: Context) -> Iterator[Table]:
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
    verdict = report.at_least(report.ratio(seconds, ours.seconds), SWEEP_TARGET)
    yield Table(
        "A bias-variance sweep",
        f"Polynomial degrees {DEGREES[0]} to {DEGREES[-1]} with {REPLICATES} replicates, on {TRAINING_ROWS:,} training "
        f"and {HELD_OUT_ROWS:,} held-out rows. Each side draws its own replicates, so the errors differ a little.",
        ["glmserve", "mlxtend", f"Ratio (≥ {SWEEP_TARGET}×)", "Largest relative gap in error"],
        [[report.duration(ours.seconds), report.duration(seconds), verdict, report.difference(gap)]],
    )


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


SECTIONS = (checks, covariances, sweep)
