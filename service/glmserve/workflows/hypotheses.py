"""A stored model's weights with their covariance: for `/test`, and as an export."""

import numpy as np
import orjson
import pyarrow as pa

from glmserve.core import progress
from glmserve.core.design.design import Need
from glmserve.core.effects.hypotheses import gap, joint
from glmserve.core.effects.quantities import Quantity, inferences
from glmserve.core.errors import Notice, RefusalError, notice
from glmserve.core.inference.estimation import tables_of
from glmserve.core.solvers.predictors import Predictors
from glmserve.schemas.effects import HypothesesRequest, Hypothesis, TargetTests, Tests
from glmserve.schemas.fit import Model
from glmserve.schemas.stored import StoredModel
from glmserve.tables.writing import as_csv
from glmserve.workflows.context import Context
from glmserve.workflows.side_by_side import full_name

_BYTES_PER_COVARIANCE = 60


def without_errors(model: StoredModel) -> list[Notice]:
    if all(fit.has_errors and fit.dispersion is not None for fit in model.fits.values()):
        return []
    why = "The model is too wide, or fits its rows exactly"
    why = "A ridge or lasso biases its weights on purpose" if model.spec.method.shrinkage else why
    return [notice("no_standard_errors", f"{why}, so it has no standard errors or tests.")]


def weights_of(model: StoredModel, reply: Model, target: str) -> dict[str, Quantity]:
    """By `full_name`."""
    fit, result = model.fits[target], {}
    predictors = Predictors(model.terms, fit.family)
    root = predictors.reporting @ fit.covariance_root if fit.has_errors else np.empty((predictors.size, 0))
    for part, rows in tables_of(reply["fits"][target]).items():
        for place, row in zip(predictors.tables[part].tolist(), rows, strict=False):
            name, value = full_name(row, part), row["estimate"]
            # Centring can mix an aliased function into others, whose covariances the root then does not give.
            is_known = row["std_error"] is not None and np.isclose(
                np.linalg.norm(root[place]), row["std_error"], rtol=1e-5, atol=0
            )
            multiple = 0.0 if row["status"] == "fixed" else 1.0 if is_known else np.nan
            result[name] = Quantity(np.nan if value is None else value, root[place] * multiple)
    return result


def hypotheses(request: HypothesesRequest, context: Context) -> Tests:
    model, results = context.model(request.model_id), {}
    reply: Model = orjson.loads(context.store.model_reply(model.model_id))
    for target, fit in model.fits.items():
        weights = weights_of(model, reply, target)
        gaps = [gap(own, weights, context.limits) for own in progress.steps(request.hypotheses)]
        each = zip(request.hypotheses, inferences(gaps, fit, request.level), strict=True)
        results[target] = TargetTests(each=[Hypothesis(name=name, **own) for name, own in each], joint=joint(gaps, fit))
    return Tests(model_id=model.model_id, tests=results, warnings=without_errors(model))


def covariance_table(model: StoredModel, context: Context) -> bytes:
    """A row for each weight, under a column for each. Its own names come first, after any `target`."""
    for found in without_errors(model):
        raise RefusalError("invalid_request", found["message"])
    n_numbers = sum(len(fit.coefficients) ** 2 for fit in model.fits.values())
    context.reserve(Need(_BYTES_PER_COVARIANCE * n_numbers), "The covariance")
    reply: Model = orjson.loads(context.store.model_reply(model.model_id))
    tables = {target: weights_of(model, reply, target) for target in model.fits}
    names = list(dict.fromkeys(name for own in tables.values() for name in own))
    blocks = []
    for weights in tables.values():
        root = np.array([own.errors for own in weights.values()]).reshape(len(weights), -1)
        blocks.append(block := np.full((len(weights), len(names)), np.nan))
        block[:, [place for place, name in enumerate(names) if name in weights]] = root @ root.T
    leads = {"target": [target for target, own in tables.items() for _ in own]} if len(tables) > 1 else {}
    leads["name"] = [name for own in tables.values() for name in own]
    columns = [*map(pa.array, leads.values()), *(pa.array(own, mask=np.isnan(own)) for own in np.vstack(blocks).T)]
    return as_csv(pa.table(columns, [*leads, *names]))
