"""rustystats, on a polars frame."""

from functools import partial

import polars as pl
import rustystats

from benchmarks.peers import matrices
from benchmarks.peers.peer import Fit, Means, Peer
from benchmarks.workloads import THETA, TWEEDIE_POWER, Workload


def _number_term(workload: Workload, column: pl.Series) -> dict[str, object]:
    if workload.basis != "bspline":
        return {"type": "linear"}
    # Explicit knots, because its `df` counts one function more than R's.
    return {"type": "bs", "knots": matrices.knots(column.to_numpy())[1:-1].tolist()}


def _prepare(workload: Workload, frame: pl.DataFrame, standard_errors: bool) -> Fit:
    frame = frame.cast(dict.fromkeys(workload.targets, pl.Float64))
    is_built = workload.crossed or workload.basis not in ("linear", "bspline")
    design = matrices.dense(workload, frame, "F") if is_built else None
    options = (
        {"family": "negbinomial", "theta": THETA}
        if workload.family == "negative_binomial"
        else {"family": workload.family}
    )

    def fit(tolerance: float) -> Means:
        table, terms = frame, {name: _number_term(workload, frame[name]) for name in workload.numbers}
        terms |= {name: {"type": "categorical"} for name in workload.factors}
        if design is not None:
            table = pl.DataFrame(design())
            table, terms = (
                table.hstack(frame.select(workload.targets)),
                {name: {"type": "linear"} for name in table.columns},
            )
        for target in reversed(workload.targets):
            model = rustystats.glm_dict(target, terms, table, link=workload.link, var_power=TWEEDIE_POWER, **options)
            result = model.fit(tol=tolerance, compute_covariance=standard_errors, store_design_matrix=workload.robust)
            if standard_errors:
                _ = result.bse_robust("HC1") if workload.robust else result.bse()
        return lambda: result.fittedvalues

    return fit


PEERS = (
    Peer(
        "rustystats",
        "IRLS",
        partial(_prepare, standard_errors=True),
        True,
        lambda load: max(load.levels, default=0) <= 200,
    ),
    # With 400 levels it is several times slower than the others either way, so it is run only once.
    Peer("rustystats", "IRLS", partial(_prepare, standard_errors=False), False, suits=lambda load: not load.factors),
)
