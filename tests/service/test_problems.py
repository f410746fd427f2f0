"""Errors are problem details that name their cause."""

import pytest
from pydantic import TypeAdapter

from glmserve.schemas.service import Problem

DATA = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}
LINEAR = {"type": "linear", "inputs": ["x"]}


def assert_problem(response, status, code):
    assert response.headers["content-type"] == "application/problem+json"
    problem = TypeAdapter(Problem).validate_json(response.content, strict=True)
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code)
    return problem["detail"]


@pytest.mark.parametrize(
    ("method", "route", "status", "code"),
    [
        ("GET", "/nowhere", 404, "not_found"),
        *(
            (method, f"/{kind}/none", 404, "not_found")
            for method in ("GET", "DELETE")
            for kind in ("models", "datasets")
        ),
        ("GET", "/fit", 405, "invalid_request"),
        ("POST", "/fit", 422, "invalid_request"),
        *(("GET", f"/models?{query}", 422, "invalid_request") for query in ("limit=0", "cursor=x", "limt=1")),
    ],
)
def test_routes(api, method, route, status, code):
    assert_problem(api.request(method, route), status, code)


def test_unknown_ids_are_not_found(api):
    assert_problem(api.send_data("/predict", DATA, model_id="none"), 404, "not_found")
    assert_problem(api.send_data("/fit", dataset_id="none", target="y"), 404, "not_found")


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b"null", b"\xff\xfe{", b'{"target": NaN}', b'{"target": "\\ud800"}', b"[" * 100_000, b'{"a":' * 9999],
    ids=lambda body: repr(body[:20]),
)
@pytest.mark.parametrize("route", ["/fit", "/predict"])
def test_malformed_json_is_refused(api, route, body):
    response = api.post(route, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422


@pytest.mark.parametrize(
    ("fields", "causes"),
    [
        ({"famly": "poisson"}, ["'famly'", "'family'"]),
        ({"basis": [LINEAR | {"nme": "a"}]}, ["basis[0]", "'nme'", "'name'"]),
        ({"basis": [{"type": "interaction", "of": [LINEAR, LINEAR | {"input": 1}]}]}, ["basis[0].of[1]", "'inputs'"]),
        ({"basis": [{"type": "polynomal", "inputs": ["x"]}]}, ["basis[0]", "polynomial"]),
        ({"basis": [{"type": "polynomial", "inputs": ["x"]}]}, ["basis[0].degree"]),
        ({"family": "poison"}, ["family", "poisson"]),
        ({"theta": 2}, ["theta", "negative_binomial"]),
        ({"exposure": "x"}, ["exposure", "log link"]),
        ({"family": "poisson", "link": "logit"}, ["poisson", "logit"]),
        ({"formula": "y ~ x"}, ["target", "formula"]),
        ({"dataset_id": "both"}, ["data", "dataset_id"]),
    ],
)
def test_a_bad_field_is_named(api, fields, causes):
    detail = assert_problem(api.send_data("/fit", DATA, target="y", **fields), 422, "invalid_request")
    assert all(cause in detail for cause in causes), detail


def test_null_means_absent(api):
    model = api.fit(DATA, target="y", family=None, intercept=None, basis=[LINEAR | {"name": None}])
    assert model["fits"] == api.fit(DATA, target="y")["fits"]
