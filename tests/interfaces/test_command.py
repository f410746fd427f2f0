"""The command line, by itself and against a server."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

CLAIMS = Path(__file__).parents[2] / "examples/claims.csv"
FORMULA = "claims ~ ns(age, 3) + region"


@pytest.fixture(params=["embedded", "url"])
def run(request, server, tmp_path):
    def command(*arguments, status=0):
        place = ["--url", server.url] if request.param == "url" else []
        done = subprocess.run(
            [sys.executable, "-m", "glmserve", *arguments, *place], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done

    return command


def test_from_a_file_to_a_report(run, api, tmp_path):
    expected = api.fit(CLAIMS.read_bytes(), formula=FORMULA, family="poisson", covariance={"type": "HC1"})
    flags = ["--family", "poisson", "--set", 'covariance={"type": "HC1"}']
    model = json.loads(run("fit", CLAIMS, FORMULA, *flags, "--json", "--save", "model.json").stdout)
    assert model["fits"] == expected["fits"]
    run("predict", "model.json", CLAIMS, "-o", "out.parquet")
    means = api.predict(expected, CLAIMS.read_bytes())["predictions"]["claims"]["mean"]
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["claims.mean"].to_pylist() == means
    printed = run("diagnose", model["model_id"], CLAIMS, "--terms", "--folds", "3").stdout
    assert all(part in printed for part in ("2,000 rows", "linearity", "Dropping", "Held out", "Cross-validated"))
    run("report", model["model_id"])
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_what_it_prints_is_plain(run, tmp_path):
    (tmp_path / "rows.csv").write_text("g,y\na,1\na,2\n\x1b[2Jb,4\n\x1b[2Jb,6\nc,3\nc,\n")
    printed = run("fit", "rows.csv", "y ~ g").stdout
    assert all(part in printed for part in ("Std. Error", "g[c]", "r_squared", "rows_dropped"))
    refused = run("fit", "rows.csv", "y ~ \x1bG", status=1)
    assert refused.stderr.startswith("Error: ") and not refused.stdout
    assert "\x1b" not in printed + refused.stderr
    assert json.loads(run("diagnose", "nothing", "--json", status=1).stdout)["code"] == "not_found"
