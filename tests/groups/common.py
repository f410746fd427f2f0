import numpy as np
import orjson

from glmserve.api import tasks
from glmserve.api.payload import Payload
from groups.r_answers import simulated
from harness import only_fit

DATA = {name: column.to_numpy() for name, column in simulated().items()}
N = len(DATA["y"])


def taken(rows, data=DATA):
    return {name: values[rows] for name, values in data.items()}


def deviations(model):
    return np.sort([own for group in only_fit(model)["random_effects"] for own in group["std_deviations"].values()])


def indicators(codes):
    return np.equal.outer(codes, np.unique(codes)).astype(float)


def scored(local, model, data, **fields):
    """The one target's results, and the warnings' codes."""
    reply = local.call(tasks.score_rows, model_id=model["model_id"], data=data, **fields)
    (results,) = reply["predictions"].values()
    numbers = {name: np.array(own, float) for name, own in results.items() if isinstance(own, list)}
    return results | numbers, {own["code"] for own in reply["warnings"]}


def checked(local, model, **fields):
    (result,) = local.call(tasks.diagnose_model, model_id=model["model_id"], **fields)["diagnostics"].values()
    return result


def exported(local, model, kind):
    with np.errstate(all="ignore"):
        return tasks.export_model(Payload("", "", [("format", kind)], b"", model["model_id"]), local.context).content


def imported(local, export):
    return local.call(tasks.import_model, **(export if isinstance(export, dict) else orjson.loads(export)))
