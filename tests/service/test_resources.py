"""Reading, listing and deleting models and datasets, and the shapes of replies."""

import pytest
from pydantic import TypeAdapter

from fitting.reference import sample
from glmserve.schemas.data import Dataset, DatasetPage
from glmserve.schemas.fit import Model, ModelPage
from glmserve.schemas.predict import Predictions
from glmserve.schemas.service import Health

DATA = {"x": [1, 2, 3, 4], "unused": list("abab"), "y": [1, 3, 2, 5]}


def test_location_gives_the_body_that_fit_returned(api):
    response = api.send_data("/fit", DATA, formula="y ~ x")
    assert api.get(response.headers["location"]).content == response.content


@pytest.mark.parametrize("kind", ["model", "dataset"])
def test_pages_run_from_the_newest_without_gaps_or_repeats(api, kind):
    def create():
        return (api.fit(DATA, target="y") if kind == "model" else api.upload(DATA))[f"{kind}_id"]

    made, seen, query = [create() for _ in range(6)], [], {"limit": 2}
    for _ in range(3):
        page = api.get(f"/{kind}s", params=query).json()
        seen += [item[f"{kind}_id"] for item in page["items"]]
        query["cursor"] = page["next_cursor"]
        create()
        api.delete(f"/{kind}s/{seen[-1]}")
    assert seen == made[::-1]


def test_a_dataset_is_in_use_until_its_last_model_goes(api):
    dataset_id = api.upload(DATA)["dataset_id"]
    for model in [api.fit(dataset_id=dataset_id, target="y") for _ in range(2)]:
        response = api.delete(f"/datasets/{dataset_id}")
        assert (response.status_code, response.json()["code"]) == (409, "in_use")
        assert api.delete(f"/models/{model['model_id']}").status_code == 204
    assert api.delete(f"/datasets/{dataset_id}").status_code == 204
    assert api.get(f"/datasets/{dataset_id}").status_code == 404


def test_inline_data_is_trimmed_unlisted_and_goes_with_its_last_model(api):
    first = api.fit(DATA, formula="y ~ x")
    dataset_id = first["dataset_id"]
    assert {column["name"] for column in api.get(f"/datasets/{dataset_id}").json()["columns"]} == {"x", "y"}
    assert dataset_id not in api.get("/datasets").text
    second = api.fit(dataset_id=dataset_id, formula="y ~ 1")
    for model, status in ((first, 200), (second, 404)):
        api.delete(f"/models/{model['model_id']}")
        assert api.get(f"/datasets/{dataset_id}").status_code == status


def test_a_deleted_model_no_longer_predicts(api):
    model = api.fit(DATA, target="y")
    api.predict(model, DATA)
    api.delete(f"/models/{model['model_id']}")
    api.expect(404, "/predict", DATA, model_id=model["model_id"])


def test_replies_match_their_schemas(api, rng):
    data = sample(rng, "binomial")
    data["y"][data["g"] == "c"], data["x"][0] = 0, float("nan")
    dataset = api.send_data("/datasets", data)
    source = {"dataset_id": dataset.json()["dataset_id"]}
    model = api.send_data("/fit", formula="y ~ x + I(2 * x) + g + bs(z, 4)", family="binomial", **source)
    extras = ["std_error", "link", "contributions", "basis", "variance", "natural_parameter"]
    fields = {"interval": "confidence", "include": extras, "keep": ["h"], "where": "z > 2", **source}
    replies = {
        Dataset: dataset,
        Model: model,
        Predictions: api.send_data("/predict", model_id=model.json()["model_id"], **fields),
        DatasetPage: api.get("/datasets"),
        ModelPage: api.get("/models"),
        Health: api.get("/health"),
    }
    for schema, response in replies.items():
        TypeAdapter(schema).validate_json(response.content, strict=True, extra="forbid")
