"""statsmodels. Its discrete models are faster than its `GLM`, whose rank check and steps each take an SVD."""

from typing import Any

import polars as pl
import statsmodels.api as sm

from benchmarks.data import Floats
from benchmarks.peers import matrices
from benchmarks.peers.peer import Fit, Means, Peer
from benchmarks.workloads import TWEEDIE_POWER, Family, Workload


def _result(family: Family, x: Floats, y: Floats, tolerance: float) -> Any:
    match family:
        case "gaussian":
            return sm.OLS(y, x, hasconst=True).fit()
        case "binomial" | "poisson":
            model = sm.Logit if family == "binomial" else sm.Poisson
            return model(y, x, hasconst=True, check_rank=False).fit(method="newton", tol=tolerance, disp=False)
        case "tweedie":
            tweedie = sm.families.Tweedie(var_power=TWEEDIE_POWER)
            return sm.GLM(y, x, family=tweedie, hasconst=True).fit(tol=tolerance)


def _prepare(workload: Workload, frame: pl.DataFrame) -> Fit:
    design, y = (
        matrices.dense(workload, frame, "C" if workload.splines else "F", intercept=True),
        matrices.target(frame),
    )

    def fit(tolerance: float) -> Means:
        result = _result(workload.family, design(), y, tolerance)
        _ = result.bse
        return result.predict

    return fit


PEERS = (Peer("statsmodels", "OLS, Newton or IRLS", _prepare, standard_errors=True, tolerances=(1, 0.1, 1e-3, 1e-6)),)
