"""Numbers near the ends of the floating-point range are fitted or refused, and never a fault of the service."""

import pytest

CASES = {
    "frequency beyond 64 bits": ({"y": [1, 2], "k": [1, 1e20]}, {"target": "y", "frequency": "k"}),
    "variance overflows beside an offset": (
        {"y": [1, 1e200], "o": [1, 2]},
        {"target": "y", "offset": "o", "family": "inverse_gaussian"},
    ),
    "link overflows": ({"y": [1, 1e200]}, {"target": "y", "family": "gamma", "link": "inverse_squared"}),
    "spread overflows": ({"x": [-1e308, 0, 1e308], "y": [1, 2, 4]}, {"target": "y", "family": "gamma", "link": "sqrt"}),
    "raw powers underflow": ({"x": [1e200, 2e200], "y": [1, 2]}, {"formula": "y ~ poly(x, 3)"}),
}


@pytest.mark.parametrize("case", CASES)
def test_fit_answers_or_refuses(api, case):
    data, fields = CASES[case]
    # The server closes its connection after a fault, which must not fail the next test.
    assert api.send_data("/fit", data, headers={"Connection": "close"}, **fields).status_code in (201, 422)
