"""No request, however awkward its numbers, is answered with a 500."""

from hypothesis import HealthCheck, given, settings

from fitting.strategies import diagnoses, fits, predictions


@settings(max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(fit=fits(), prediction=predictions, diagnosis=diagnoses)
def test_every_route_answers_or_refuses(server, fit, prediction, diagnosis):
    response = server.api.send_data("/fit", **fit)
    assert response.status_code in (201, 422)
    if response.status_code == 201:
        for route, fields in (("/predict", prediction), ("/diagnostics", diagnosis)):
            assert server.api.send_data(route, model_id=response.json()["model_id"], **fields).status_code < 500
