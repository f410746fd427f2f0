"""A model as it is stored: versioned JSON that refers to raw float64 arrays placed after it."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict

from glmserve.core.columns import ColumnType
from glmserve.core.convention import Convention
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError, damaged
from glmserve.core.fills import Fill
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.method import Method
from glmserve.core.inference.statistics import Statistics
from glmserve.schemas.fit import FitSpec
from glmserve.schemas.migration import from_format_1

FORMAT = 2


class StoredModel(BaseModel):
    """`spec` has explicit targets and basis. `ranges` holds each numeric input's least and greatest training value.

    `conventions` say how each column was read, and `definitions` what each expression that learned something means.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    model_id: str
    dataset_id: str | None  # None once imported
    spec: FitSpec
    columns: dict[str, ColumnType]
    conventions: dict[str, Convention]
    definitions: dict[str, str]
    ranges: dict[str, tuple[float, float]]
    terms: Terms
    fits: dict[str, Fit]
    statistics: dict[str, Statistics]
    fills: dict[str, Fill] = {}
    times: list["StoredModel"] = []  # in a product, the models whose means multiply this one's

    @property
    def multiplied(self) -> list["StoredModel"]:
        """The models of a product, each alone. Any other model is a product of one."""
        return [self.model_copy(update={"times": []}), *self.times] if self.times else [self]

    def why_not_multiplied(self) -> str | None:
        fit, *others = self.fits.values()
        if others or "mean" not in fit.family.abilities:
            return "has no single mean for each row"
        return None if fit.transform is None else "is of a log or a root. Fit the target itself, with a log link"

    def method(self, target: str) -> Method:
        return replace(self.spec.method, is_wide=self.fits[target].is_wide)

    def to_bytes(self) -> bytes:
        """Eight bytes give the length of the JSON, which is padded so that the arrays after it are aligned."""
        arrays: list[memoryview] = []

        def refer(array: Any) -> dict[str, Any]:
            offset = sum(map(len, arrays))
            if array.size > 10_000 and 4 * np.count_nonzero(is_set := array != 0) < array.size:  # a wide factor's root
                places = np.flatnonzero(is_set)
                arrays.append(_raw(np.append(places, array.flat[places])))
                return {"offset": offset, "shape": array.shape, "n_nonzero": len(places)}
            arrays.append(_raw(array))
            return {"offset": offset, "shape": array.shape}

        head = orjson.dumps({"format": FORMAT, "model": self.model_dump()}, default=refer)
        padding = b" " * (-len(head) % 8)
        return b"".join([(len(head) + len(padding)).to_bytes(8, "little"), head, padding, *arrays])

    @classmethod
    def from_bytes(cls, stored: bytes, model_id: str) -> "StoredModel":
        try:
            return cls._parsed(stored)
        except (ValueError, LookupError, TypeError):
            raise damaged("model", model_id) from None

    @classmethod
    def _parsed(cls, stored: bytes) -> "StoredModel":
        end = 8 + int.from_bytes(stored[:8], "little")
        head = orjson.loads(stored[8:end])
        if head["format"] > FORMAT:
            raise RefusalError("data_unavailable", "This model was stored by a later glmserve. Upgrade the server.")

        def fetch(place: dict[str, Any]) -> Any:
            if "n_nonzero" in place:
                places, values = np.frombuffer(stored, "<f8", 2 * place["n_nonzero"], end + place["offset"]).reshape(
                    2, -1
                )
                array = np.zeros(place["shape"])
                array.flat[places.astype(np.intp)] = values
                return array
            return np.frombuffer(stored, "<f8", prod(place["shape"]), end + place["offset"]).reshape(place["shape"])

        return cls.model_validate(upgraded(head["model"], head["format"]), context=fetch)


def _raw(array: Any) -> memoryview:
    return np.ascontiguousarray(array, "<f8").ravel().view(np.uint8).data


def upgraded(model: dict[str, Any], version: int) -> dict[str, Any]:
    return from_format_1(model) if version == 1 else model
