"""The Python client, against a real server and against one that fails."""

import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pytest

from glmserve import Client, GlmserveError, GlmserveWarning
from harness import column, endless_fit

RNG = np.random.default_rng(0)
ROWS = {
    "x": RNG.normal(size=400).tolist(),
    "g": RNG.choice(["a", "b"], 400).tolist(),
    "y": RNG.poisson(2, 400).tolist(),
}


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


def saved(path):
    pd.DataFrame(ROWS).to_csv(path / "rows.csv", index=False)
    return path / "rows.csv"


@pytest.mark.parametrize(
    "form",
    [
        lambda _: ROWS,
        lambda _: {name: np.array(values) for name, values in ROWS.items()},
        lambda _: pd.DataFrame(ROWS, index=np.arange(400)[::-1]).astype({"g": "category"}),
        lambda _: pd.DataFrame({**ROWS, "unused": [1, "a"] * 200}),
        lambda _: pd.DataFrame(ROWS).to_dict(),
        lambda _: pd.DataFrame(ROWS).assign(band=lambda rows: pd.cut(rows.x, 3), odd=1j).set_index("g"),
        lambda _: pl.DataFrame(ROWS),
        lambda _: pl.LazyFrame(ROWS),
        lambda _: pl.DataFrame(ROWS).to_dicts(),
        saved,
        lambda path: saved(path).read_bytes(),
    ],
)
def test_every_form_of_data_gives_the_same_answers(client, api, tmp_path, form):
    expected = api.fit(ROWS, formula="y ~ x + g", family="poisson")
    model = client.fit(form(tmp_path), "y ~ x + g", family="poisson", intercept=True)
    assert model.estimates == column(expected)
    scored, reply = (
        client.predict(model, form(tmp_path), interval="confidence"),
        api.predict(expected, ROWS, interval="confidence"),
    )
    assert {name: scored[name].tolist() for name in ("mean", "lower", "upper")} == reply["predictions"]["y"]
    assert (scored.model_id, len(scored)) == (model.id, 400)


def test_a_models_whole_life(client):
    dataset = client.upload(ROWS)
    small, large = (
        client.fit(dataset, formula, tags=["life"] * 99 + ["x" * 200] * (formula != "y ~ 1"))
        for formula in ("y ~ 1", "y ~ x")
    )
    assert client.compare(small, large)["tests"][0]["df"] == 1
    assert [item["model_id"] for item in client.models(tag="life")] == [large.id, small.id]
    client.set_alias("life", large)
    assert client.model("life") == large
    assert client.diagnose("life", ROWS).results["holdout"]["n_rows"] == 400
    assert "<svg" in client.report("life")
    assert client.import_model(client.export(large)).estimates == large.estimates
    client.delete_alias("life")
    for item in (small, large, dataset):
        client.delete(item)
    assert dataset.id not in {other.id for other in client.datasets()}


def test_fields_too_long_for_a_query_go_in_a_form(client):
    wide = pd.DataFrame(RNG.normal(size=(500, 121)), columns=[f"a_rather_long_name_{j}" for j in range(121)])
    assert len(client.fit(wide, f"{wide.columns[0]} ~ {' + '.join(wide.columns[1:])}").coefficients) == 121


def test_errors_and_warnings_are_not_missed(client):
    with pytest.raises(GlmserveError) as refusal:
        client.fit(ROWS, "y ~ z")
    assert (refusal.value.code, refusal.value.status, "'z'" in refusal.value.detail) == ("unknown_column", 422, True)
    with pytest.raises(GlmserveError, match="not finite"):
        client.fit({"x": [1, 2, float("inf")], "y": [1, 2, 3]}, "y ~ x")
    with pytest.warns(GlmserveWarning, match="missing_inputs"):
        assert np.isnan(client.predict(client.fit(ROWS, "y ~ x"), {"x": [None, 0]}).mean).tolist() == [True, False]


def test_an_interrupt_cancels_the_job(client, api):
    def interrupt(share):
        if share:
            raise KeyboardInterrupt

    heard = []
    assert client.fit(ROWS, "y ~ x", progress=heard.append).estimates == client.fit(ROWS, "y ~ x").estimates
    assert heard[-1] == 1
    with pytest.raises(KeyboardInterrupt):
        client.fit(**endless_fit(), progress=interrupt)
    assert "glmserve_tasks 0.0" in api.get("/metrics").text


class Flaky(httpx.HTTPTransport):
    """It is busy once, and then loses a reply."""

    attempts = 0

    def handle_request(self, request):
        self.attempts += 1
        if self.attempts == 1:
            return httpx.Response(
                503, json={"code": "busy", "detail": ""}, headers={"content-type": "application/problem+json"}
            )
        response = super().handle_request(request)
        if self.attempts == 2:
            response.close()
            raise httpx.ReadError("lost")
        return response


def test_a_retry_stores_nothing_twice(server, client):
    model = Client(server.url, transport=Flaky()).fit(pd.DataFrame(ROWS), "y ~ x", tags="retried")
    assert [item["model_id"] for item in client.models(tag="retried")] == [model.id]
    Client(server.url, transport=Flaky()).delete(model)
    with pytest.raises(GlmserveError, match="unreachable"):
        Client(server.url, retries=1, transport=Flaky()).model("any")


def test_importing_it_does_not_load_the_solver():
    script = (
        "import sys; from glmserve import Client; print([m for m in ('numba', 'scipy', 'glmserve.core') if m in "
        "sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
