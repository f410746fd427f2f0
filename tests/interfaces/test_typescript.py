"""A client generated from the OpenAPI file passes a strict type check, and works."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = Path(__file__).parent / "typescript"


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
@pytest.mark.slow
def test_a_generated_client_fits_diagnoses_and_predicts(server, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shutil.copytree(PROJECT, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "openapi", tmp_path / "openapi")
    (documented,) = re.findall(r"^npx openapi-typescript .*", (ROOT / "docs/client.md").read_text(), re.MULTILINE)
    run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
    run(*documented.split())
    run("npx", "tsc")
    result = json.loads(run("node", "main.js", server.url))

    assert result["slope"] == pytest.approx(4, abs=0.1)
    assert result["verdicts"] == ["violated", "ok"]
    assert result["mean"] == pytest.approx([9], abs=0.1)
    assert result["lower"][0] < result["mean"][0] < result["upper"][0]
    assert result["refusal"] == 422


def test_the_program_does_not_evade_the_types():
    assert not re.search(r"\b(any|as)\b|@ts-(ignore|nocheck)|[\w)\]]!", (PROJECT / "main.ts").read_text())
