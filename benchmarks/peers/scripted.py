"""The peers of the further families, and of grouped rows. Each fits in a process of its own, which can be stopped."""

import shutil
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import timing

_R_SCRIPTS = Path(__file__).parent / "r"


class PeerFit(NamedTuple):
    """`fault` says why there is no result."""

    seconds: float | None = None
    deviance: float | None = None
    fault: str = ""


def fit_with(peer: str, script: str, matrix: Path, fields: Sequence[str], most_seconds: float) -> PeerFit:
    """`matrix` holds the target and then each input, as float64. `fields` are further arguments of the script."""
    is_python = peer.startswith(("statsmodels", "pyfixest"))
    if not (is_python or shutil.which("Rscript")):
        return PeerFit(fault="R is not installed")
    launcher = [sys.executable, "-m", __name__] if is_python else ["Rscript", str(_R_SCRIPTS / script)]
    with subprocess.Popen([*launcher, peer, matrix, *fields], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        if not process.stdout.readline():
            return PeerFit(fault="not installed")
        try:
            process.wait(most_seconds)
        except subprocess.TimeoutExpired:
            process.kill()
            return PeerFit(fault=f"stopped after {most_seconds:.0f} s")
        return PeerFit(fault="failed") if process.returncode else PeerFit(*map(float, process.stdout.read().split()))


def _with_statsmodels(name: str, matrix: np.ndarray) -> None:
    import statsmodels.api as sm
    from statsmodels.miscmodels.ordinal_model import OrderedModel
    from statsmodels.othermod.betareg import BetaModel

    y, inputs = matrix[0], np.ascontiguousarray(matrix[1:].T)
    x, quietly = sm.add_constant(inputs), {"disp": 0, "maxiter": 500}

    def deviance() -> float:
        if name == "QuantReg":
            residuals = sm.QuantReg(y, x).fit(0.9).resid
            return float(2 * residuals @ (0.9 - (residuals < 0)))
        models = {
            "OrderedModel": lambda: OrderedModel(y, inputs, distr="logit").fit(method="lbfgs", **quietly),
            "ZeroInflatedNegativeBinomialP": lambda: sm.ZeroInflatedNegativeBinomialP(y, x, x).fit(**quietly),
            "BetaModel": lambda: BetaModel(y, x).fit(**quietly),
        }
        fit = models[name]()
        fit.bse  # noqa: B018
        return float(-2 * fit.llf)

    print("ready", flush=True)
    result = timing.once(deviance)
    print(result.seconds, result.value)


def _with_pyfixest(values: np.ndarray, names: list[str], formula: str, family: str) -> None:
    import pandas as pd
    import pyfixest

    data = pd.DataFrame(dict(zip(names, values.reshape(len(names), -1), strict=True)))
    data = data.astype({name: int for name in names if name[0] not in "xy" or name == "year"})
    estimator = pyfixest.fepois if family == "poisson" else pyfixest.feols

    def deviance(rows: pd.DataFrame) -> float:
        fit = estimator(formula, rows, vcov={"CRV1": "worker"}, copy_data=False, store_data=False)
        return float(np.sum(fit.deviance if family == "poisson" else fit.resid() ** 2))

    deviance(data[:20_000].assign(firm=data.firm[:20_000] % 10))  # it compiles on its first call
    print("ready", flush=True)
    result = timing.best(lambda: deviance(data))
    print(result.seconds, result.value)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, file, names, *others = sys.argv[1:]
    if peer == "pyfixest":
        _with_pyfixest(np.fromfile(file), names.split(","), *others)
    else:
        _with_statsmodels(peer.split()[1], np.fromfile(file).reshape(len(names.split(",")), -1))
