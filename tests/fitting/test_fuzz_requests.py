"""No request, however awkward its numbers, is answered with a 500."""

from hypothesis import HealthCheck, given, settings

from fitting.strategies import fits, predictions


@settings(max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(fit=fits(), prediction=predictions)
def test_fit_and_predict_answer_or_refuse(server, fit, prediction):
    response = server.api.send_data("/fit", **fit)
    assert response.status_code in (201, 422)
    if response.status_code == 201:
        assert server.api.send_data("/predict", model_id=response.json()["model_id"], **prediction).status_code < 500
