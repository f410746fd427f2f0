"""The workflows, called in this process with no server."""

import numpy as np
import orjson

from glmserve.api import tasks
from glmserve.api.payload import Payload


class Local:
    def __init__(self, context):
        self.context = context

    def call(self, task, **fields):
        body = orjson.dumps(fields, default=lambda value: value.tolist())
        with np.errstate(all="ignore"):
            return orjson.loads(task(Payload("", "", [], body), self.context).content)

    def fit(self, data=None, **fields):
        return self.call(tasks.fit_model, data=data, **fields)

    def predict(self, model, data, **fields):
        return self.call(tasks.score_rows, model_id=model["model_id"], data=data, **fields)["predictions"]["y"]

    def diagnose(self, model, data=None, **fields):
        return self.call(tasks.diagnose_model, model_id=model["model_id"], data=data, **fields)["diagnostics"]["y"]

    def compare(self, *models):
        return self.call(tasks.compare_models, model_ids=[model["model_id"] for model in models])


def rows_of(model):
    """The mean's coefficients, then any thresholds, then each other part's."""
    (fit,) = model["fits"].values()
    others = [row for part in fit.get("parts", {}).values() for row in part["coefficients"]]
    return [*fit["coefficients"], *fit.get("thresholds", ()), *others]


def figures(model, field="estimate"):
    return np.array([row[field] for row in rows_of(model)], float)


def stacked(result):
    """A result that may be keyed by class or quantile, as a matrix."""
    return np.array(list(result.values()) if isinstance(result, dict) else [result], float)
