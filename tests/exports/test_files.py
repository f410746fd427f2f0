"""The table of weights, and a model that leaves as JSON and comes back."""

import copy
import io
import random

import numpy as np
import pandas as pd
import pytest

from exports.test_scoring import BASES, NEW, TRAINING
from harness import column


def exported(api, model, **query):
    return api.get(f"/models/{model['model_id']}/export", params=query)


def test_the_table_is_a_tariff(api):
    data = TRAINING.assign(h=TRAINING.h.replace("a", "=1+1"))
    model = api.fit(data.to_parquet(), formula="k ~ x + h * factor(flag)", family="poisson", exposure="u")
    table = pd.read_csv(io.BytesIO(exported(api, model, format="table").content), dtype={"level": str})
    weights = table[table.status != "reference"]
    assert dict(zip(weights.name, weights.estimate, strict=True)) == pytest.approx(column(model), rel=1e-12)
    np.testing.assert_allclose(table[["exp_estimate", "exp_upper"]], np.exp(table[["estimate", "upper"]]))
    levels = table[table.term == "h"]
    assert (levels.level.tolist(), levels.status.tolist()) == (["'=1+1", "b", "c"], ["reference", "ok", "ok"])
    np.testing.assert_allclose(levels[["rows", "exposure"]], data.groupby("h").u.agg(["size", "sum"]))
    assert table.rows.tolist()[-2:] == data[data.flag].groupby("h").size().tolist()[1:]


@pytest.mark.parametrize("basis", BASES, ids=lambda basis: basis["type"])
def test_an_import_predicts_as_the_original(api, basis):
    model = api.fit(TRAINING.to_parquet(), target="y", family="gamma", basis=[basis], tags="sent")
    copied = api.post("/models", content=exported(api, model).content).raise_for_status().json()
    assert copied == {**model, "model_id": copied["model_id"], "dataset_id": None, "created_at": copied["created_at"]}
    before, after = (
        api.predict(own, NEW.to_parquet(), interval="prediction", unseen="null") for own in (model, copied)
    )
    assert before["predictions"] == after["predictions"]


def test_an_import_has_no_training_rows(api):
    model = api.fit(TRAINING.to_parquet(), formula="h ~ x + factor(k)", family="multinomial")
    content = exported(api, model).content
    copied, again = (api.post("/models", content=content, headers={"Idempotency-Key": "one"}).json() for _ in range(2))
    assert copied == again
    assert repr(float(TRAINING.x[7])).encode() not in content
    assert api.expect(409, "/diagnostics", model_id=copied["model_id"])["code"] == "data_unavailable"
    assert {exported(api, copied, format=name).status_code for name in ("json", "table", "sql", "onnx")} == {200}
    assert api.delete(f"/models/{copied['model_id']}").status_code == 204


@pytest.mark.parametrize("query", [{"format": "pmml"}, {"dialect": "duckdb"}, {"format": "sql", "tabel": "t"}])
def test_a_bad_export_is_refused(api, query):
    assert exported(api, api.fit(TRAINING.to_parquet(), formula="y ~ x"), **query).status_code == 422


def test_weights_that_are_not_the_coefficients_are_refused(api):
    changed = exported(api, api.fit(TRAINING.to_parquet(), formula="y ~ x")).json()
    changed["model"]["fits"]["y"]["weights"]["values"][1] += 1
    assert "`weights`" in api.post("/models", json=changed).json()["detail"]


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node[:2]):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.parametrize("basis", BASES, ids=lambda basis: basis["type"])
def test_a_changed_export_is_refused_or_harmless(api, basis):
    rng, rows = random.Random(0), NEW.to_parquet()
    original = exported(api, api.fit(TRAINING.to_parquet(), target="y", basis=[basis])).json()
    statuses = set()
    for _ in range(40):
        changed = copy.deepcopy(original)
        node, key = rng.choice(list(places(changed["model"][rng.choice(["terms", "terms", "fits"])])))
        node[key] = rng.choice([None, -1, 0, 3, 10**9, 1e300, "__import__('os')", [], [1], [[]], {}, True])
        reply = api.post("/models", json=changed)
        statuses.add(reply.status_code)
        if reply.status_code == 201:
            fields = {"interval": "prediction", "include": ["contributions", "basis"], "unseen": "null"}
            assert api.send_data("/predict", rows, model_id=reply.json()["model_id"], **fields).status_code in (
                200,
                422,
            )
            assert exported(api, reply.json(), format="sql").status_code in (200, 422)
    assert {422} <= statuses <= {201, 422}
