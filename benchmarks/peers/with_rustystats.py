"""rustystats, on a polars frame."""

from functools import partial

import polars as pl
import rustystats

from benchmarks.peers import matrices
from benchmarks.peers.peer import Fit, Means, Peer
from benchmarks.workloads import TARGET, TWEEDIE_POWER, Workload


def _number_term(workload: Workload, column: pl.Series) -> dict[str, object]:
    if not workload.splines:
        return {"type": "linear"}
    # Explicit knots, because its `df` counts one function more than R's.
    return {"type": "bs", "knots": matrices.knots(column.to_numpy())[1:-1].tolist()}


def _prepare(workload: Workload, frame: pl.DataFrame, standard_errors: bool) -> Fit:
    frame = frame.cast({TARGET: pl.Float64})

    def fit(tolerance: float) -> Means:
        terms = {name: _number_term(workload, frame[name]) for name in workload.numbers}
        terms |= {name: {"type": "categorical"} for name in workload.factors}
        model = rustystats.glm_dict(TARGET, terms, frame, family=workload.family, var_power=TWEEDIE_POWER)
        result = model.fit(tol=tolerance, compute_covariance=standard_errors)
        if standard_errors:
            result.bse()
        return lambda: result.fittedvalues

    return fit


PEERS = (
    Peer("rustystats", "IRLS", partial(_prepare, standard_errors=True), standard_errors=True),
    # With 400 levels it is several times slower than the others either way, so it is run only once.
    Peer("rustystats", "IRLS", partial(_prepare, standard_errors=False), False, suits=lambda load: not load.factors),
)
