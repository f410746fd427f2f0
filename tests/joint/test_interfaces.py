"""Models with several predictors in the report, the exports and the client."""

import io

import pandas as pd
import pytest

from exports.test_scoring import NEW, TRAINING
from glmserve import Client
from interfaces.test_report import Page
from joint.local import figures, rows_of

MODELS = {
    "ordinal": ({"formula": "k ~ s(x) + h", "family": "ordinal"}, "Thresholds"),
    "quantile": ({"formula": "y ~ s(x) + h", "family": "quantile", "quantile": [0.2, 0.7]}, "(0.7)"),
    "spread": (
        {"formula": "y ~ x - 1", "family": "student_t", "dispersion_model": {"formula": "~ s(z) + h"}},
        "Log of the dispersion",
    ),
    "hurdle": (
        {"formula": "I(k - 1) ~ x", "family": "poisson", "zero_model": {"type": "hurdle", "formula": "~ x + h"}},
        "Log odds of a zero",
    ),
}


@pytest.fixture(params=MODELS)
def fitted(request, api):
    fields, heading = MODELS[request.param]
    return api.fit(TRAINING.to_parquet(), **fields), heading


def test_the_report_and_the_summary_show_every_part(api, server, fitted):
    model, heading = fitted
    page = Page(api, model)
    assert heading in page.text and {"x", "h", "Residuals against fitted", "Influence"} <= page.charts
    with Client(server.url) as client:
        assert heading in str(client.model(model["model_id"]))


def test_the_table_has_every_coefficient(api, fitted):
    model, _ = fitted
    table = pd.read_csv(io.BytesIO(api.get(f"/models/{model['model_id']}/export?format=table").content))
    listed = table[table.status != "reference"]
    assert listed.name.tolist() == [row["name"] for row in rows_of(model)]
    assert listed.estimate.tolist() == pytest.approx(figures(model), nan_ok=True)
    assert len(table) > len(listed) and {"part", "quantile"} & {*table}


def test_an_import_predicts_as_the_original(api, fitted):
    model, _ = fitted
    export = api.get(f"/models/{model['model_id']}/export").json()
    copied = api.post("/models", json=export).raise_for_status().json()
    before, after = (api.predict(own, NEW.to_parquet(), interval="confidence") for own in (model, copied))
    assert before["predictions"] == after["predictions"]
    (fit,) = export["model"]["fits"].values()
    fit["variant"] |= {"zero_model": None, "has_dispersion_model": False, "quantiles": [0.2]}
    assert api.post("/models", json=export).json()["code"] == "invalid_data"


def test_a_file_of_predictions_names_each_quantile(api):
    model = api.fit(TRAINING.to_parquet(), **MODELS["quantile"][0])
    reply = api.send_data(
        "/predict", NEW.to_parquet(), {"Accept": "text/csv"}, model_id=model["model_id"], interval="confidence"
    )
    assert reply.text.splitlines()[0].replace('"', "").split(",")[:3] == [
        "y.quantiles.0.2",
        "y.quantiles.0.7",
        "y.lower.0.2",
    ]
    assert (
        "several quantiles"
        in api.refusal("/predict", NEW.to_parquet(), model_id=model["model_id"], include="link")["detail"]
    )
