"""Deleting by age and tag."""

from glmserve.api import tasks
from glmserve.api.payload import Payload
from glmserve.store import pruning
from glmserve.store.database import Selection

SMALL = {"x": [1, 2, 3, 4], "y": [2, 4, 6, 9]}


def test_pruning_spares_the_aliased_the_used_the_new_and_the_untagged(api):
    unused, used = (api.upload(SMALL, tags="pruned")["dataset_id"] for _ in range(2))
    old, aliased = (api.fit(**data, target="y", tags="pruned") for data in ({"data": SMALL}, {"dataset_id": used}))
    untagged, plain = api.fit(SMALL, target="y"), api.upload(SMALL)["dataset_id"]
    new = api.fit(SMALL, target="y", tags=["pruned", "new"])
    api.put("/aliases/spared", json={"model_id": aliased["model_id"]})
    api.predict(old, SMALL)
    query = {"tag": "pruned", "created_before": new["created_at"]}
    assert [own["dataset_id"] for own in api.get("/datasets", params=query).json()["items"]] == [used, unused]
    assert api.delete("/models", params=query).json() == {"deleted": [old["model_id"]], "spared": [aliased["model_id"]]}
    assert api.delete("/datasets", params=query).json() == {"deleted": [unused], "spared": [used]}
    assert api.send_data("/predict", SMALL, model_id=old["model_id"]).status_code == 404
    assert [api.get(f"/datasets/{own}").status_code for own in (old["dataset_id"], plain)] == [404, 200]
    assert all(api.diagnose(model) for model in (aliased, untagged, new))
    for route in ("/models", "/datasets", "/models?tags=pruned", "/models?tag=pruned&limit=1"):
        assert api.delete(route).status_code == 422


def test_pruning_goes_on_past_one_transaction(context, monkeypatch):
    monkeypatch.setattr(pruning, "_BATCH", 2)
    for _ in range(5):
        tasks.fit_model(Payload("", "", [("target", "y"), ("tags", "a")], b"y\n1\n2\n"), context)
    assert len(pruning.prune_models(context.store, Selection(["a"]))["deleted"]) == 5
    assert context.store.list_models(10, None, Selection()) == ([], None)
