"""Aliases, tags and list filters."""

from concurrent.futures import ThreadPoolExecutor

import pytest


def line(api, slope, **fields):
    return api.fit({"x": [0, 1, 2, 3], "y": [0.1, slope, 2 * slope, 3 * slope]}, target="y", **fields)


def point(api, name, model):
    reply = api.put(f"/aliases/{name}", json={"model_id": model["model_id"]})
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_an_alias_serves_wherever_an_id_does(api):
    model, named = line(api, 1), {"model_id": "live"}
    assert (
        point(api, "live", model) == api.get("/aliases/live").json() == {"name": "live", "model_id": model["model_id"]}
    )
    assert point(api, "copy", named)["model_id"] == model["model_id"]
    assert api.get("/models/live").json() == model
    assert api.predict(named, {"x": [5]}) == api.predict(model, {"x": [5]})
    assert api.diagnose(named) == api.diagnose(model)
    assert api.post("/compare", json={"model_ids": ["live", "copy"]}).status_code == 200


def test_a_switch_is_seen_at_once_and_fails_no_request(api):
    models, named = [line(api, 1), line(api, 2)], {"model_id": "switched"}
    expected = [api.predict(model, {"x": [1]}) for model in models]
    point(api, "switched", models[0])
    with ThreadPoolExecutor(2) as pool:
        meanwhile = pool.map(lambda _: api.predict(named, {"x": [1]}), range(200))
        for turn in range(30):
            point(api, "switched", models[turn % 2])
            assert api.predict(named, {"x": [1]}) == expected[turn % 2]
        assert all(reply in expected for reply in meanwhile)


def test_a_model_is_in_use_until_its_alias_goes(api):
    model = line(api, 1)
    point(api, "held", model)
    api.predict({"model_id": "held"}, {"x": [1]})
    assert [api.delete(f"/models/{name}").json()["code"] for name in (model["model_id"], "held")] == ["in_use"] * 2
    assert [api.delete("/aliases/held").status_code for _ in range(2)] == [204, 404]
    assert api.send_data("/predict", {"x": [1]}, model_id="held").status_code == 404
    assert api.delete(f"/models/{model['model_id']}").status_code == 204


@pytest.mark.parametrize("name", ["model_1", "a b", ".a", "a" * 101])
def test_a_bad_name_is_refused(api, name):
    assert api.put(f"/aliases/{name}", json={"model_id": line(api, 1)["model_id"]}).status_code == 422


def test_a_failed_switch_leaves_the_alias(api):
    before = point(api, "kept", line(api, 1))
    assert api.put("/aliases/kept", json={"model_id": "nothing"}).status_code == 404
    assert api.put("/aliases/kept", content=b"[" * 200_000).status_code == 422
    assert api.get("/aliases/kept").json() == before


def test_models_are_found_by_tag_and_age(api):
    first, second, third = (line(api, 1, tags=tags) for tags in (["50%", "50%"], ["50%", "b"], "505"))

    def found(**query):
        return [item["model_id"] for item in api.get("/models", params=query).json()["items"]]

    assert found(tag="50%") == [second["model_id"], first["model_id"]]
    assert found(tag="50%", created_before=second["created_at"]) == [first["model_id"]]
    assert found(tag="505", created_before=third["created_at"].replace("Z", "-01:00")) == [third["model_id"]]
    assert found(created_before="0001-01-01T00:00:00+05:00") == found(created_before="2000-01-01") == []
    assert api.get("/models?created_before=2099").status_code == 422
    assert api.delete(f"/models/{second['model_id']}").status_code == 204
    assert found(tag="b") == []


def test_any_text_can_be_a_tag_or_be_looked_up(api):
    tags = ["null\0character", "é'\"%"]
    model = line(api, 1, tags=tags)
    assert [item["tags"] for item in api.get("/models", params={"tag": tags}).json()["items"]] == [
        model["spec"]["tags"]
    ]
    assert {api.get(f"/{kind}/%00").status_code for kind in ("models", "datasets", "aliases", "jobs")} == {404}
    assert api.get("/models", params={"cursor": "9" * 18}).status_code == 200


def test_aliases_are_listed_by_name(api):
    named = [point(api, f"zz{letter}", line(api, 1)) for letter in "bca"]
    page = api.get("/aliases", params={"cursor": "zz", "limit": 2}).json()
    assert page["items"] == [named[2], named[0]]
    assert api.get("/aliases", params={"cursor": page["next_cursor"]}).json()["items"] == [named[1]]
