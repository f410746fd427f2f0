"""Whether scoring is known to take no more than a few milliseconds, found without doing it."""

import re

from glmserve.core.design.layout import stored_size
from glmserve.schemas.predict import PredictRequest
from glmserve.schemas.stored import StoredModel

_MOST_CHARACTERS, _MOST_STEPS, _MOST_STORED, _MOST_VALUES, _MOST_KEPT = 1000, 200, 2000, 20_000, 20
_SLOWER = 20
# A few characters, as in 1:100000, can make a long list.
_MAKES_A_LIST = re.compile(r"[0-9)]\s*:|seq\s*\(")


def _expressions(model: StoredModel) -> str:
    """Each is parsed and evaluated a node at a time."""
    spec = model.spec
    variables = [*model.terms.variables, *spec.offsets, *filter(None, [spec.weights, spec.trials])]
    return " ".join(model.definitions.get(name, name) for name in variables if name not in model.columns)


def _n_predictors(model: StoredModel) -> int:
    return sum(len(fit.family.predictors) for fit in model.fits.values())


def _n_steps(model: StoredModel) -> int:
    return len(model.terms.variables) + len(model.terms.joint.terms) * _n_predictors(model)


def is_slow(model: StoredModel) -> bool:
    """Whether even one row may take a tenth of a second."""
    if model.times:
        return any(map(is_slow, model.multiplied))
    text = _expressions(model)
    n_lists = len(_MAKES_A_LIST.findall(text))
    return len(text) > _SLOWER * _MOST_CHARACTERS or n_lists > _SLOWER or _n_steps(model) > _SLOWER * _MOST_STEPS


def is_quick(model: StoredModel) -> bool:
    if model.times:
        return len(model.times) < 3 and all(map(is_quick, model.multiplied))
    terms, text = model.terms.joint, _expressions(model)
    if len(text) > _MOST_CHARACTERS or _MAKES_A_LIST.search(text) or _n_steps(model) > _MOST_STEPS:
        return False
    # A factor is looked up, however many levels it has. Other functions are worked out one by one.
    n_computed = sum(stored_size(basis) for basis in terms.bases if not basis.has_levels)
    return n_computed <= _MOST_STORED and len(terms.functions) <= _MOST_VALUES


def are_few(request: PredictRequest, n_rows: int, model: StoredModel) -> bool:
    """For a model that is quick. The quantiles of a prediction interval are searched for, which takes no fixed time."""
    if (
        request.interval == "prediction"
        or request.quantiles
        or request.where is not None
        or len(request.keep) > _MOST_KEPT
    ):
        return False
    n_predictors = _n_predictors(model)
    if n_predictors > len(model.fits) and (request.interval != "none" or request.include):
        return False  # their errors take a pass for each pair of predictors
    return n_rows * n_predictors * sum(len(own.terms.joint.functions) for own in (model, *model.times)) <= _MOST_VALUES
