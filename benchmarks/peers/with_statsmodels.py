"""statsmodels. Its discrete models are faster than its `GLM`, whose rank check and steps each take an SVD."""

from typing import Any

import polars as pl
import statsmodels.api as sm

from benchmarks.data import Floats
from benchmarks.peers import matrices
from benchmarks.peers.peer import Fit, Means, Peer
from benchmarks.workloads import THETA, TWEEDIE_POWER, Workload


def _result(workload: Workload, x: Floats, y: Floats, tolerance: float) -> Any:
    if workload.family == "gaussian":
        return sm.OLS(y, x, hasconst=True).fit(cov_type="HC1" if workload.robust else "nonrobust")
    if workload.family in ("binomial", "poisson") and workload.link != "cloglog":
        model = sm.Poisson if workload.family == "poisson" else sm.Probit if workload.link == "probit" else sm.Logit
        return model(y, x, hasconst=True, check_rank=False).fit(method="newton", tol=tolerance, disp=False)
    families, log = sm.families, sm.families.links.Log()
    family = {
        "binomial": families.Binomial(families.links.CLogLog()),
        "tweedie": families.Tweedie(var_power=TWEEDIE_POWER),
        "gamma": families.Gamma(log),
        "inverse_gaussian": families.InverseGaussian(log),
        "negative_binomial": families.NegativeBinomial(alpha=1 / THETA),
    }[workload.family]
    return sm.GLM(y, x, family=family, hasconst=True).fit(tol=tolerance)


def _prepare(workload: Workload, frame: pl.DataFrame) -> Fit:
    design = matrices.dense(workload, frame, "C" if workload.curved else "F", intercept=True)
    targets = matrices.targets(workload, frame)

    def fit(tolerance: float) -> Means:
        x = design()
        for y in targets:
            result = _result(workload, x, y, tolerance)
            _ = result.bse
        return result.predict

    return fit


# With hundreds of levels its dense design takes gigabytes, and it is far behind glum.
PEERS = (
    Peer(
        "statsmodels", "OLS, Newton or IRLS", _prepare, True, lambda load: sum(load.levels) < 300, (1, 0.1, 1e-3, 1e-6)
    ),
)
