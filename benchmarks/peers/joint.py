"""The peers of the families with several predictors. Each fits in a process of its own, which can be stopped."""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import timing

_R_SCRIPT = Path(__file__).parent / "r/joint.R"


class PeerFit(NamedTuple):
    """`fault` says why there is no result."""

    seconds: float | None = None
    deviance: float | None = None
    fault: str = ""


def fit_with(peer: str, matrix: Path, n_columns: int, most_seconds: float) -> PeerFit:
    """`matrix` holds the target and then each input, as float64."""
    is_python = peer.startswith("statsmodels")
    if not (is_python or shutil.which("Rscript")):
        return PeerFit(fault="R is not installed")
    launcher = [sys.executable, "-m", __name__] if is_python else ["Rscript", str(_R_SCRIPT)]
    with subprocess.Popen([*launcher, peer, matrix, str(n_columns)], stdout=subprocess.PIPE, text=True) as process:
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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    _with_statsmodels(sys.argv[1].split()[1], np.fromfile(sys.argv[2]).reshape(int(sys.argv[3]), -1))
