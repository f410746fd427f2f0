"""The manual's examples run and give what it says, and it names everything that the code has."""

import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, chdir, closing, contextmanager, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import abilities_table
from glmserve import GlmserveError
from glmserve.client.results import GlmserveWarning
from glmserve.core.bases.registry import SPECS
from glmserve.core.errors import ErrorCode
from glmserve.core.expressions.signatures import SIGNATURES
from glmserve.core.families.registry import FAMILIES
from glmserve.schemas.fit import FitRequest
from glmserve.settings import Settings
from harness import Server, column

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


def examples(page):
    """A shell script: the page's shell blocks, and then its Python blocks as one program."""
    program = blocks(page, "python")
    return blocks(page, "sh") + (f"python3 - <<'END'\n{program}END\n" if program else "")


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("bash")), reason="the examples need curl and bash")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, server, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    strict = 'set -euo pipefail\ncurl() { command curl --noproxy "*" --fail-with-body "$@"; }\n'
    script = strict + examples(page).replace("http://127.0.0.1:8000", server.url)
    installed = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    run = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=installed, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-1000:] + run.stderr


def test_the_example_of_a_new_basis_works():
    exec(blocks(ROOT / "docs/architecture.md", "py"), variables := {"__name__": __name__})
    spec = variables["StepSpec"].model_validate({"type": "step", "inputs": ["x"], "breaks": [1, 2]})
    assert spec.learn(None, None).evaluate([np.array([0, 1, 3])], None).tolist() == [[0, 1, 1], [0, 0, 1]]


_WITH_A_NEW_FAMILY = """
from glmserve.core.families.registry import FAMILIES
FAMILIES["logistic"] = Logistic

from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.workflows.context import Context
from joint.local import Local, figures

store, rng = Database(settings := Settings(store="memory")), np.random.default_rng(0)
local, x = Local(Context(store, settings, store.folder.scratch / "test")), rng.uniform(size=5000)
data = {"x": x, "y": rng.logistic(1 + 2 * x, np.exp(x - 1))}
model = local.fit(data, formula="y ~ x", family="logistic", dispersion_model={"formula": "~ x"})
assert (abs(figures(model) - [1, 2, -1, 1]) < 3 * figures(model, "std_error")).all()
bounds = local.predict(model, data, interval="prediction")
assert 0.94 < np.mean((bounds["lower"] < data["y"]) & (data["y"] < bounds["upper"])) < 0.96
assert {check["verdict"] for check in local.diagnose(model)["checks"].values()} == {"ok", "not_applicable"}
store.close()
"""


def test_the_example_of_a_new_family_works():
    """In a process of its own, since a family is registered before the schemas are built."""
    program = blocks(ROOT / "docs/architecture.md", "py") + _WITH_A_NEW_FAMILY
    run = subprocess.run([sys.executable, "-c", program], cwd=ROOT / "tests", capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_table_of_what_applies_is_the_codes():
    assert (ROOT / "docs/families.md").read_text().endswith("\n".join(abilities_table.rows()) + "\n")


def test_no_file_but_a_familys_own_names_a_family_with_several_predictors():
    asks = re.compile(r"""(==|!=| in) \(?["'](multinomial|ordinal|beta|student_t|quantile|hurdle|inflated)["']""")
    folders = (
        ROOT / "service/glmserve" / name
        for name in ("core/solvers", "core/inference", "core/diagnostics", "workflows", "exports", "web")
    )
    assert [path.name for folder in folders for path in folder.rglob("*.py") if asks.search(path.read_text())] == []


def test_the_readme_model_has_the_fault_that_it_describes(api):
    model = api.fit((ROOT / "examples/claims.csv").read_bytes(), formula="claims ~ age + region", family="poisson")
    linearity = api.diagnose(model)["checks"]["linearity"]
    assert linearity["verdict"] == "violated"
    assert "'age'" in linearity["message"]
    assert api.diagnose(api.fit(**linearity["refit"]))["checks"]["linearity"]["verdict"] == "ok"


@contextmanager
def played(name, url, folder):
    """The variables of a page's program, with what it `printed` and what the page has `shown`."""
    page, variables = ROOT / "docs" / name, {}
    shutil.copytree(ROOT / "examples", folder / "examples")
    with chdir(folder), redirect_stdout(io.StringIO()) as output:
        exec(blocks(page, "python").replace("http://127.0.0.1:8000", url), variables)
    with variables["client"]:
        yield SimpleNamespace(**variables, folder=folder, printed=output.getvalue(), shown=blocks(page, "text"))


@pytest.fixture(scope="module")
def tutorial(server, tmp_path_factory):
    with played("tutorial.md", server.url, tmp_path_factory.mktemp("tutorial")) as page:
        yield page


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    """On a server of its own, since the alias and the keys must be new."""
    with Server(tmp_path_factory.mktemp("store")) as server, ExitStack() as stack:
        with pytest.warns(GlmserveWarning, match="extrapolation"):
            page = stack.enter_context(played("recipes.md", server.url, tmp_path_factory.mktemp("recipes")))
        yield page


@pytest.mark.parametrize("name", ["tutorial", "recipes"])
def test_a_page_shows_what_its_program_prints(name, request):
    page = request.getfixturevalue(name)
    assert page.printed.split() == page.shown.split()


@pytest.mark.parametrize(("name", "truth"), [("exact", [0, 1, 2, 0.5]), ("logistic", [-2, 1]), ("poisson", [-1, 0.7])])
def test_the_tutorial_recovers_the_true_weights(tutorial, name, truth):
    for row, weight in zip(getattr(tutorial, name).coefficients, truth, strict=True):
        assert row["lower"] < weight < row["upper"]


def test_the_tutorial_is_right_about_gradient_descent(tutorial):
    for model in tutorial.exact, tutorial.descent:
        assert list(model.estimates.values()) == pytest.approx(tutorial.by_hand)
    solver = {"type": "gradient_descent"}
    sigmoids = tutorial.client.fit(tutorial.train, "y ~ sigmoid(x, count = 9)", solver=solver)
    assert sigmoids.statistics["iterations"] > 2000
    with pytest.raises(GlmserveError, match="not_converged"):
        tutorial.client.fit(tutorial.train, tutorial.formula, solver={**solver, "learning_rate": 5})


def test_the_tutorial_is_right_about_the_bias_weight(tutorial):
    phi, y, weights = tutorial.phi, tutorial.y, tutorial.by_hand
    means = {"target_mean": y.mean(), "basis_mean": phi[:, 1:].mean(axis=0) @ weights[1:]}
    assert tutorial.bias == pytest.approx({"weight": weights[0], **means})
    assert tutorial.client.predict(tutorial.exact, tutorial.train).mean.sum() == pytest.approx(y.sum())


@pytest.mark.parametrize(("noise", "check"), [("Echoing", "independence"), ("Widening", "constant_variance")])
def test_the_tutorials_refits_change_only_the_standard_errors(tutorial, api, noise, check):
    data = {"x": tutorial.x, "y": tutorial.phi @ [0, 1, 2, 0.5] + tutorial.noises[noise]}
    model = api.fit(data, formula=tutorial.formula)
    refit = api.fit(**api.diagnose(model)["checks"][check]["refit"])
    assert column(refit) == pytest.approx(column(model))
    assert column(refit, "std_error") != pytest.approx(column(model, "std_error"), rel=0.05)


def test_the_tutorial_is_right_about_bias_and_variance(tutorial):
    curve = pd.DataFrame(tutorial.tradeoff["curve"]).set_index("value")
    assert curve["training_error"].is_monotonic_decreasing
    assert curve["error"].idxmin() == 9
    assert (curve["bias_squared"] - 0.09 > curve["error"] / 2).loc[:5].all()
    assert curve["variance"].loc[9:].is_monotonic_increasing


def test_the_tutorial_is_right_about_rates_and_probabilities(tutorial):
    assert 1 / (1 + np.exp(2 - np.array([1, 2, 3]))) == pytest.approx([0.27, 0.50, 0.73], abs=0.005)
    base, longer, loaded = tutorial.client.predict(tutorial.poisson, {"load": [0.5, 0.5, 1.5], "hours": [2, 4, 2]}).mean
    assert longer / base == pytest.approx(2)
    assert loaded / base == pytest.approx(2, abs=0.1)
    assert tutorial.client.diagnose(tutorial.poisson).checks["dispersion"]["verdict"] == "ok"


def test_the_tariffs_table_and_sql_give_its_predictions(recipes):
    reference = {"age": [40], "power": [90], "region": ["north"], "years": [1]}
    assert recipes.client.predict(recipes.premium, reference).mean == pytest.approx([recipes.tariff["multiplier"][0]])
    rows = recipes.policies[~recipes.held_out]
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("policies", database)
        scored = pd.read_sql((recipes.folder / "tariff.sql").read_text(), database)
    assert scored["claims.mean"].to_numpy() == pytest.approx(recipes.client.predict(recipes.premium, rows).mean)


def test_the_nightly_job_repeats_safely_holds_back_a_bad_model_and_prunes(recipes):
    _, second, third, repeated, bad = recipes.candidates
    assert repeated == third == recipes.client.model("sales").id
    assert [model["model_id"] for model in recipes.client.models(tag="nightly")] == [bad, third, second]
    assert recipes.client.model(recipes.premium.id)
    with pytest.raises(GlmserveError, match="Idempotency-Key"):
        recipes.nightly(recipes.history[:119])  # a night that has run, with changed data


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w/.]+\.md)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace("'", "").replace(" ", "-") for heading in headings]


def warning_codes():
    source = "".join(path.read_text() for path in (ROOT / "service").rglob("*.py"))
    return set(re.findall(r'(?:notice\(|found\.append\(\s*\()\s*"(\w+)"', source))


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        (["running"], Settings.model_fields),
        (["bases"], SPECS),
        (["fitting"], FAMILIES),
        (["fitting", "data"], FitRequest.model_fields),
        (["formulas"], [name for name in SIGNATURES if name not in ("c", "seq", "I", "ifelse", "is_missing")]),
        (["errors"], [*get_args(ErrorCode), *warning_codes()]),
    ],
)
def test_everything_is_documented(pages, names):
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_openapi_file_is_current(api):
    assert json.loads((ROOT / "openapi/openapi.json").read_text()) == api.get("/openapi.json").json(), (
        "Run `make openapi`."
    )


def test_every_reference_in_the_openapi_file_resolves():
    text = (ROOT / "openapi/openapi.json").read_text()
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', text)) == set(json.loads(text)["components"]["schemas"])
