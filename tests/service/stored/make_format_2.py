"""Makes format-2.tar.xz. Run it from tests/, with the service of commit c694ade first on PYTHONPATH."""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, ".")
from harness import Server

N = 150
rng = np.random.default_rng(2)
ROWS = pd.DataFrame(
    {
        "x": rng.integers(0, 200, N) / 100 + 0.005,
        "a": rng.integers(1, 7, N),
        "b": rng.integers(0, 4, N),
        "dose": rng.choice(np.float32([0.1, 0.2, 0.7]), N),
        "size": pd.Categorical(rng.choice(["small", "medium", "large"], N), ["small", "medium", "large"], True),
        "zone": pd.Categorical(rng.choice([1, 2, 7], N)),
        "job": rng.choice(["clerk", "smith", None], N),
        "period": [f"{2000 + row // 4}-Q{row % 4 + 1}" for row in range(N)],
        "t": pd.date_range("2023-12-25", periods=N, freq="53h", tz="Asia/Tokyo"),
    }
)
ROWS["y"] = (np.sin(6 * ROWS.x) + ROWS.a / 3 + rng.normal(size=N) / 3).round(3)
FILES = {
    "rows.parquet": ROWS.to_parquet(),
    "rows.csv": ROWS.to_csv(index=False, na_rep="NA", sep=";", decimal=",").encode(),
}
# Each of these means something else today, or is refused.
FITS = [
    {"formula": "y ~ month(t) + hour(t + 0.5) + I(t >= '2024-03-01') + I(t - 19000 > 800) + I(t > 2024-07-01 + 17900)"},
    {"formula": "y ~ factor(dose) + size + zone + job"},
    {"formula": "y ~ I(dose <= 0.2) + I(size >= 'medium') + I(job %in% c('clerk')) + round(x, 2)"},
    {"formula": "y ~ I(b & x > 1) + I(!b) + ifelse(b, x, 0)", "where": "t > 2022 & a"},
    {"formula": "y ~ x + random_effect(a/(b + 1))", "covariance": {"type": "cluster", "by": "a + b"}},
    {
        "formula": "y ~ poly(x, 2):size + interaction(x, a)",
        "covariance": {"type": "HAC", "lags": 2, "order_by": "period"},
    },
    {"formula": "y ~ s(x, by = b, k = 4) + factor(b) + s(x, a) + ns(a * x, 3)"},
    {"formula": "y ~ x + a", "penalty": {"type": "ridge", "strength": "cv", "cross_validation": {"group_by": "a * 2"}}},
    {"formula": "round(y, 1) ~ s(x, period = 1)"},
]


def without_owner(item):
    item.uid, item.gid, item.uname, item.gname = 0, 0, "", ""
    return item


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, kept = Path(name), []
        with Server(folder / "store", workers=1) as server:
            api = server.api
            for file_name, file in FILES.items():
                (folder / file_name).write_bytes(file)
                dataset_id = api.upload(file)["dataset_id"]
                for index, fields in enumerate(FITS):
                    model = api.fit(**fields, **({"dataset_id": dataset_id} if index % 2 else {"data": file}))
                    kept.append(
                        {
                            "file": file_name,
                            "dataset_id": dataset_id,
                            "model": model,
                            "export": api.get(f"/models/{model['model_id']}/export").json(),
                            "predictions": api.predict(model, file)["predictions"],
                            "fitted": api.diagnose(model, include="rows")["rows"]["fitted"],
                        }
                    )
        (folder / "expected.json").write_text(json.dumps(kept))
        with tarfile.open(Path(__file__).with_name("format-2.tar.xz"), "w:xz") as archive:
            for path in sorted(path for path in folder.rglob("*") if path.name != "reserve"):
                archive.add(path, path.relative_to(folder), recursive=False, filter=without_owner)
