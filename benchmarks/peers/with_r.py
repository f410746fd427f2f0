"""R's mgcv and glmnet. The scripts in `r/` time the fit alone, without R's start-up or the loading of data."""

import shutil
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import polars as pl
import psutil
from joblib import cpu_count

from benchmarks import timing
from benchmarks.peers.rival import Goal, Rival
from benchmarks.peers.trial import Outcome
from benchmarks.problems import FOLDS, SMOOTH_SIZE
from benchmarks.report import ABSENT

SCRIPTS = Path(__file__).parent / "r"
CAP_SECONDS = 60
# The status with which `trial.R` says that a package is missing.
NOT_INSTALLED = 3


def versions() -> str:
    if not shutil.which("Rscript"):
        return f"R {ABSENT}"
    run = subprocess.run(["Rscript", SCRIPTS / "versions.R"], capture_output=True, text=True)
    return run.stdout.replace("NA", ABSENT).strip() or f"R {ABSENT}"


def _run(script: str, file: Path, goal: Goal, tolerances: tuple[float, ...], **options: float) -> Outcome:
    if not shutil.which("Rscript"):
        return Outcome(fault="not installed")
    frame, matrix = pl.read_ipc(file), file.with_suffix(".doubles")
    frame.cast(pl.Float64).to_numpy().T.tofile(matrix)
    given = {
        "rows": frame.height,
        "cores": cpu_count(),
        "goal": goal.deviance,
        "tolerances": tolerances,
        "repeats": timing.REPEATS,
        "budget": timing.REPEAT_BUDGET_SECONDS,
        **goal.chosen,
        **options,
    }
    arguments = [f"{name}={_numbers(value)}" for name, value in given.items()]
    process = psutil.Popen(["Rscript", script, matrix, *arguments], cwd=SCRIPTS, stdout=subprocess.PIPE, text=True)
    try:
        output, _ = process.communicate(timeout=CAP_SECONDS)
    except subprocess.TimeoutExpired:
        return Outcome(fault=f"> {CAP_SECONDS} s")
    finally:
        _stop(process)
        matrix.unlink()
    if process.returncode:
        return Outcome(fault="not installed" if process.returncode == NOT_INSTALLED else "failed")
    seconds, tolerance, deviance, detail = map(float, output.split()[-4:])
    return Outcome(seconds, tolerance, deviance, None if deviance <= goal.deviance else "misses the deviance", detail)


def _numbers(value: float | tuple[float, ...] | list[float]) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def _stop(process: psutil.Popen) -> None:
    if process.poll() is None:
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def _bam(settings: str, *tolerances: float) -> Rival:
    return Rival("mgcv", settings, partial(_run, "bam.R", tolerances=tolerances, size=SMOOTH_SIZE))


def _glmnet(settings: str, *tolerances: float, **options: int) -> Rival:
    return Rival("glmnet", settings, partial(_run, "glmnet.R", tolerances=tolerances, folds=FOLDS, **options))


SMOOTHS = (
    _bam("bam, discrete, cr bases", 1e-7),
    _bam("bam, discrete, cr bases, loosened", 1e-3, 1e-4, 1e-5),
)
LASSO = (
    _glmnet("cv.glmnet, defaults", 1e-7, tuned=0),
    _glmnet("parallel folds, modified Newton, glmserve's path", 1e-6, 1e-7, 1e-8, tuned=1),
)
