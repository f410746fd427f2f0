"""Small fits that load every library and kernel, so that the first real request runs at full speed."""

from importlib import import_module
from pathlib import Path
from typing import cast

import numpy as np
import orjson

from glmserve.api import tasks
from glmserve.api.payload import Payload
from glmserve.settings import Settings
from glmserve.store.interface import NewDataset, NewModel, Receipt, Store
from glmserve.workflows.context import Context


class _LastFit:
    """As much of a store as one small model needs."""

    def add(self, dataset: NewDataset, model: NewModel, receipt: Receipt) -> None:
        self.dataset_rows, self.model = lambda _: dataset.rows, lambda _: model.model


# The core leaves these to load on first use, for the sake of the command line.
_LIBRARIES = ("interpolate", "optimize.elementwise", "sparse.csgraph", "sparse.linalg", "spatial", "stats")


def load_libraries() -> None:
    for name in _LIBRARIES:
        import_module(f"scipy.{name}")


def warm_up() -> None:
    load_libraries()
    rng = np.random.default_rng(0)
    columns = zip(rng.normal(size=6000), rng.choice(["a", "b"], 6000), rng.poisson(2, 6000), strict=True)
    table = ("x,g,y\n" + "".join(f"{x},{g},{y}\n" for x, g, y in columns)).encode()
    context = Context(cast(Store, _LastFit()), Settings.model_construct(), Path())
    for family in ("gaussian", "poisson"):
        tasks.fit_model(Payload("", "", [("formula", "y ~ x + g + ns(sin(x), 3)"), ("family", family)], table), context)
        tasks.diagnose_model(Payload("", "", [], orjson.dumps({"model_id": "last"})), context)
    request = {"model_id": "last", "data": {"x": [0.5], "g": ["a"]}, "interval": "confidence"}
    tasks.score_rows(Payload("", "", [], orjson.dumps(request)), context)
