"""An example of each call, for `/docs`. The alias `example` stands for the model that the first one fits."""

import shlex
from typing import Any

import orjson

_ROWS = {"x": [0.1, 0.4, 0.9, 1.3, 1.7, 2.2, 2.6, 3.0], "y": [1, 0, 3, 4, 9, 8, 15, 21]}

BODIES: dict[str, dict[str, Any]] = {
    "fit": {"data": _ROWS, "formula": "y ~ poly(x, 2)", "family": "poisson"},
    "predict": {"model_id": "example", "data": {"x": [0.5, 2.0]}, "interval": "confidence"},
    "diagnose": {"model_id": "example", "include": ["terms"]},
    "compare": {"model_ids": ["example", "other"]},
    "effects": {"model_id": "example", "of": ["x"]},
    "test": {"model_id": "example", "hypotheses": ["intercept = 1"]},
    "upload_dataset": {"data": _ROWS},
    "create_key": {"name": "checkout", "scope": "predict"},
    "set_alias": {"model_id": "model_5f1c0d9e2b7a4c68e3d1a0b4"},
}
PARAMETERS = {
    "model_id": "example",
    "name": "example",
    "dataset_id": "data_8e2a6c1f0b9d4e73a5c2f1d0",
    "job_id": "job_3b7d0e5a9c1f4268d4e0b7a2",
    "key_id": "key_6d1f8b3e0a7c4925b8e4d0c1",
    "limit": 10,
}


def as_curl(method: str, path: str, operation: str) -> str:
    query = "?tag=nightly&created_before=2025-01-01" * operation.startswith("prune")
    words = [
        "curl",
        *(["-X", method.upper()] * (method != "get")),
        f"http://127.0.0.1:8000{path.format(**PARAMETERS)}{query}",
    ]
    if operation in BODIES:
        words += ["--json", orjson.dumps(BODIES[operation]).decode()]
    return shlex.join(words + ["--json", "@model.json"] * (operation == "import_model"))
