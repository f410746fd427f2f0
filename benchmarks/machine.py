"""The hardware and library versions behind a run."""

import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
from joblib import cpu_count
from threadpoolctl import threadpool_info

from benchmarks.peers import with_r
from benchmarks.report import ABSENT, size

PACKAGES = (
    *("glmserve", "numpy", "scipy", "numba", "pyarrow", "orjson", "polars", "pandas"),
    *("glum", "rustystats", "scikit-learn", "statsmodels", "mlxtend", "mgcv-rust", "distributed", "dask-glm"),
    "pyfixest",
)


def describe() -> str:
    blas = sorted(
        {
            f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'default')} kernels)"
            for pool in threadpool_info()
            if pool["user_api"] == "blas"
        }
    )
    return (
        f"- Machine: {_cpu_name()}, {cpu_count()} cores, {size(psutil.virtual_memory().total)}, {platform.system()}\n"
        f"- Python {platform.python_version()}; BLAS: {', '.join(blas) or ABSENT}\n"
        f"- {', '.join(f'{name} {_version(name)}' for name in PACKAGES)}\n"
        f"- {with_r.versions()}\n"
    )


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return ABSENT
