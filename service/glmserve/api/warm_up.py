"""Small fits that load every library and kernel, so that the first real request runs at full speed."""

import numpy as np
import orjson

from glmserve.api import tasks
from glmserve.api.payload import Payload
from glmserve.core.limits import Limits
from glmserve.store.database import Database
from glmserve.workflows.context import Context


def warm_up() -> None:
    rng = np.random.default_rng(0)
    columns = zip(rng.normal(size=6000), rng.choice(["a", "b"], 6000), rng.poisson(2, 6000), strict=True)
    table = ("x,g,y\n" + "".join(f"{x},{g},{y}\n" for x, g, y in columns)).encode()
    store = Database(None)
    try:
        context = Context(store, Limits())
        for family in ("gaussian", "poisson"):
            query = [("formula", "y ~ x + g + ns(sin(x), 3)"), ("family", family)]
            model_id = orjson.loads(tasks.fit_model(Payload("", "", query, table), context).content)["model_id"]
            tasks.diagnose_model(Payload("", "", [], orjson.dumps({"model_id": model_id})), context)
        request = {"model_id": model_id, "data": {"x": [0.5], "g": ["a"]}, "interval": "confidence"}
        tasks.score_rows(Payload("", "", [], orjson.dumps(request)), context)
    finally:
        store.close()
