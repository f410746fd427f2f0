"""glum. Its IRLS beat its L-BFGS everywhere, and dense splines beat sparse ones."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
import tabmat
from glum import GeneralizedLinearRegressor, NegativeBinomialDistribution, TweedieDistribution

from benchmarks.data import Floats
from benchmarks.peers import matrices
from benchmarks.peers.peer import Fit, Means, Peer
from benchmarks.workloads import THETA, TWEEDIE_POWER, Workload


def _design(workload: Workload, frame: pl.DataFrame) -> Callable[[], Floats | tabmat.MatrixBase]:
    if not workload.factors or workload.crossed:
        return matrices.dense(workload, frame, "C" if workload.curved else "F")
    table = frame.select(workload.numbers + workload.factors).to_pandas()
    matrix = tabmat.from_df(table, drop_first=True, cat_threshold=1, object_as_cat=True)
    return lambda: matrix


def _prepare(workload: Workload, frame: pl.DataFrame, standard_errors: bool = False, single: bool = False) -> Fit:
    design, targets = _design(workload, frame), matrices.targets(workload, frame)
    families = {
        "tweedie": TweedieDistribution(TWEEDIE_POWER),
        "negative_binomial": NegativeBinomialDistribution(1 / THETA),
        "inverse_gaussian": "inverse.gaussian",
    }

    def fit(tolerance: float) -> Means:
        x = design().astype(np.float32) if single else design()
        for y in targets:
            model = GeneralizedLinearRegressor(
                alpha=0,
                family=families.get(workload.family, workload.family),
                link=workload.link or "auto",
                gradient_tol=tolerance,
                # Skipping rows whose weight barely moved paid only for Poisson.
                hessian_approx=0.1 if workload.family == "poisson" else 0.0,
                check_input=False,
                drop_first=True,
                robust=workload.robust,
                expected_information=True,
            ).fit(x, y.astype(x.dtype, copy=False))
            if standard_errors:
                is_known = workload.family in ("binomial", "poisson", "negative_binomial")
                model.std_errors(x, y, dispersion=1.0 if is_known else None)
        return lambda: model.predict(x)

    return fit


PEERS = (
    Peer(
        "glum", "IRLS or closed form", partial(_prepare, standard_errors=True), True, lambda load: load.link != "probit"
    ),
    Peer("glum", "IRLS or closed form", _prepare, standard_errors=False),
    # Its standard errors fail in float32.
    Peer("glum", "float32", partial(_prepare, single=True), standard_errors=False, suits=Workload.is_plain),
)
