"""MLServer with a scikit-learn pipeline, from the environment that `make bench` builds for it."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import joblib
import orjson
import polars as pl
import psutil
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.client import Client, ServerError, json_request
from benchmarks.rate import rate
from benchmarks.server import free_port, stop
from benchmarks.workloads import TARGET, Workload

PROGRAM = Path(sys.prefix) / "mlserver/bin/mlserver"


def one_row_rate(workload: Workload, frame: pl.DataFrame, folder: Path) -> float:
    """With no worker processes and no logging, which is its fastest for one row."""
    coding = make_column_transformer(
        (StandardScaler(), workload.numbers), (OneHotEncoder(drop="first"), workload.factors)
    )
    inputs, port = frame.drop(TARGET), free_port()
    folder.mkdir()
    joblib.dump(
        make_pipeline(coding, PoissonRegressor(alpha=0, solver="newton-cholesky")).fit(
            inputs.to_pandas(), frame[TARGET]
        ),
        folder / "model.joblib",
    )
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    (folder / "settings.json").write_bytes(orjson.dumps({**settings, "parallel_workers": 0, "debug": False}))
    model = {"name": "m", "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "model.joblib"}}
    (folder / "model-settings.json").write_bytes(orjson.dumps(model))
    cells = [
        {"name": name, "shape": [1], "data": [value]}
        | (
            {"datatype": "BYTES", "parameters": {"content_type": "str"}}
            if isinstance(value, str)
            else {"datatype": "FP64"}
        )
        for name, value in inputs.row(0, named=True).items()
    ]
    request = json_request("/v2/models/m/infer", {"parameters": {"content_type": "pd"}, "inputs": cells})
    with (folder / "log").open("wb") as log:
        process = psutil.Popen([PROGRAM, "start", "."], cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    try:
        for _ in range(300):
            with suppress(ServerError):
                Client(port).send(request)
                return max(rate(port, request) for _ in range(2))
            time.sleep(0.1)
        raise ServerError(f"MLServer did not answer. Its log ends:\n{(folder / 'log').read_text()[-2000:]}")
    finally:
        stop(process)
