"""Any text is read or refused."""

import contextlib

from hypothesis import given, settings

from formulas.strategies import expressions, formulas
from glmserve.core.errors import RefusalError
from glmserve.core.expressions.syntax import parse
from glmserve.core.limits import Limits

QUICK = settings(max_examples=150, derandomize=True, database=None, deadline=None)
DATA = {
    "x": [0.1, 0.5, 0.9, 1.4, 2, 2.2, 3, 4],
    "z": [3, 1, 4, 1, 5, None, 2, 6],
    "g": list("abcabcab"),
    "h": list("uuvvuuvv"),
    "b": [True, False] * 4,
    "d": [f"2024-01-0{day}" for day in range(1, 9)],
    "y": [1, 0, 3, 4, 2, 7, 1, 8],
}


@QUICK
@given(source=expressions)
def test_each_node_parses_again_from_its_own_text(source):
    nodes = []
    with contextlib.suppress(RefusalError):
        nodes = list(parse(source, Limits()).walk())
    for node in nodes:
        assert [type(n) for n in parse(node.text, Limits()).walk()] == [type(n) for n in node.walk()]


@QUICK
@given(formula=formulas)
def test_a_formula_fits_or_is_refused(server, formula):
    response = server.api.send_data("/fit", DATA, formula=formula)
    assert response.status_code in (201, 422)
    if response.status_code == 201:
        server.api.predict(response.json(), DATA)
