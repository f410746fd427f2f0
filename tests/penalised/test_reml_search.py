"""The search for each smoothness ends at the optimum of its criterion, wherever it starts."""

import json
from itertools import product

import numpy as np
import pytest

from glmserve.core.solvers import smoothness
from glmserve.schemas.fit import FitRequest, FitSpec
from glmserve.tables.json_data import from_json
from glmserve.workflows.fit import fit
from penalised.gam_answers import ANSWERS, CASES, FORMULAS, simulated

GAM = json.loads(ANSWERS.read_text())
# Here the criterion has two valleys, and `gam` stays in the shallower.
TWO_VALLEYS = ["binomial-curves-0.5-1", "poisson-curves-0.2-1"]


@pytest.fixture
def fitted(context, monkeypatch):
    """Gives the terms' degrees of freedom, with the last working problem's criterion and the `Reml` that tuned it."""
    monkeypatch.setattr(FitSpec, "is_marginal", False)  # so that a random effect is a penalised term
    begin, improve = smoothness.Reml.__init__, smoothness.Reml.improve

    def run(name, shift=0, **changes):
        last = []

        def shifted(reml, *arguments):
            begin(reml, *arguments)
            reml.logs = reml.logs + shift

        def recorded(reml, objective, solution):
            last[:] = (
                smoothness.Criterion(objective, solution, reml.mapping, reml.table, reml.dispersion, reml.is_laplace),
                reml,
            )
            return improve(reml, objective, solution)

        monkeypatch.setattr(smoothness.Reml, "__init__", shifted)
        monkeypatch.setattr(smoothness.Reml, "improve", recorded)
        family, model, *_ = CASES[name]
        data = from_json({key: values.tolist() for key, values in simulated(*CASES[name]).items()}, context.limits)
        with np.errstate(all="ignore"):
            reply = fit(FitRequest(**{"formula": FORMULAS[model][0], "family": family} | changes), data, context).reply
        return [term["edf"] for term in json.loads(reply)["fits"]["y"]["terms"]], *last

    return run


@pytest.mark.parametrize("name", [name for name in CASES if name not in TWO_VALLEYS])
def test_degrees_of_freedom_match_gam(fitted, name):
    assert fitted(name)[0][-len(GAM[name]) :] == pytest.approx(GAM[name], abs=0.01)


@pytest.mark.parametrize("name", [*TWO_VALLEYS, "binomial-both-0.5-1", "poisson-both-0-2", "binomial-curves-0-0"])
@pytest.mark.parametrize("family", [None, "gaussian"])
def test_every_start_ends_at_the_lowest_point(fitted, name, family):
    changes = {"family": family} if family else {}
    edf, criterion, reml = fitted(name, **changes)
    grid = product(*np.linspace(reml.bounds.low + 20, reml.bounds.high, 16).T)
    assert criterion.at(reml.logs).value < min(criterion.at(np.array(logs)).value for logs in grid) + 2e-3
    for shift in product((-6, 6, 15, 25), repeat=2):
        assert fitted(name, np.array(shift), **changes)[0] == pytest.approx(edf, abs=0.02), shift


@pytest.mark.parametrize("name", ["binomial-groups-0.5-0", "binomial-groups-0.2-1", "poisson-groups-0-0"])
@pytest.mark.parametrize("shift", [-6, 4, 12, 18, 25])
def test_the_variance_of_many_groups_is_found_from_any_start(fitted, name, shift):
    assert fitted(name, shift)[0][-1:] == pytest.approx(GAM[name], abs=0.02)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
@pytest.mark.parametrize("formula", ["y ~ s(x) + random_effect(g)", "y ~ te(x, z)"])
def test_derivatives_and_scans_agree_with_the_criterion(fitted, family, formula):
    _, criterion, reml = fitted("poisson-both-0.5-0", family=family, formula=formula)
    point, shifts = criterion.at(reml.bounds.low + 29), np.array([-5.0, -1, 2, 12])
    for which, unit in enumerate(np.eye(2)):
        below, above = (criterion.at(point.logs + step * unit) for step in (-1e-3, 1e-3))
        assert (above.value - below.value) / 2e-3 == pytest.approx(point.gradient[which], abs=1e-5)
        assert (above.gradient - below.gradient) / 2e-3 == pytest.approx(point.hessian[which], abs=1e-5)
        changes = [criterion.at(point.logs + shift * unit).value - point.value for shift in shifts]
        assert criterion.changes_along(point, which, point.logs[which] + shifts) == pytest.approx(changes, abs=1e-6)
