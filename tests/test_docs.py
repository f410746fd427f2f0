"""The manual's examples run, and it names everything that the code has."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from glmserve.core.bases.registry import SPECS
from glmserve.core.errors import ErrorCode
from glmserve.core.expressions.functions import NUMERIC
from glmserve.core.families.registry import FAMILIES
from glmserve.schemas.fit import FitRequest
from glmserve.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """As shell commands."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text if language == "sh" else f"python3 - <<'END'\n{text}END\n" for language, text in blocks]


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("bash")), reason="the examples need curl and bash")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, server, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    strict = 'set -euo pipefail\ncurl() { command curl --noproxy "*" --fail-with-body "$@"; }\n'
    script = strict + "\n".join(examples(page)).replace("http://127.0.0.1:8000", server.url)
    installed = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    run = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=installed, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-1000:] + run.stderr


def test_the_readme_model_has_the_fault_that_it_describes(api):
    model = api.fit((ROOT / "examples/claims.csv").read_bytes(), formula="claims ~ age + region", family="poisson")
    linearity = api.diagnose(model)["checks"]["linearity"]
    assert linearity["verdict"] == "violated"
    assert "'age'" in linearity["message"]
    assert api.diagnose(api.fit(**linearity["refit"]))["checks"]["linearity"]["verdict"] == "ok"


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
        (["formulas"], NUMERIC),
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
