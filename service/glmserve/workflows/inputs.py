"""A stored model's input columns: how it uses each, and values to set them to."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmserve.core.bases.base import Basis
from glmserve.core.bases.factors import Categorical, Factor
from glmserve.core.bases.random_effect import RandomEffect
from glmserve.core.columns import Column, ColumnType
from glmserve.core.fills import MISSING_LEVEL
from glmserve.core.frame import Frame, columns_behind
from glmserve.core.levels import UNSEEN, Level
from glmserve.core.limits import Limits
from glmserve.schemas.data import Reading
from glmserve.schemas.stored import StoredModel
from glmserve.tables.json_data import from_json
from glmserve.workflows.gaps import indicator_of
from glmserve.workflows.scoring import as_new_rows


class Settings(NamedTuple):
    """Values for a column, each with its label, and the place of the one that the others are compared with."""

    values: Column
    labels: list[str]
    reference: int = 0


def as_cell(label: Level | None, kind: ColumnType) -> Level | None:
    """The label of a number is sent as that number, so that no convention for writing numbers applies to it."""
    if kind == "text" or not isinstance(label, str):
        return label
    with suppress(ValueError):
        return float(label) if "." in label or "e" in label else int(label)
    return None if label == MISSING_LEVEL else label


class Inputs:
    """`frame` holds rows from which values are taken where the model does not list them."""

    def __init__(self, model: StoredModel, frame: Frame, limits: Limits) -> None:
        self._model, self._frame, self._limits = model, frame, limits

    def _behind(self, variables: Sequence[str]) -> list[str]:
        return columns_behind(variables, self._model.columns, self._limits)

    @cached_property
    def uses(self) -> dict[str, list[Basis]]:
        """The bases that read each column, but for the factors of random effects."""
        result: dict[str, list[Basis]] = {}
        for basis in self._model.terms.joint.bases:
            for name in () if isinstance(basis, RandomEffect) else self._behind(basis.inputs):
                result.setdefault(name, []).append(basis)
        return result

    @cached_property
    def of_terms(self) -> list[str]:
        bases = [basis for basis in self._model.terms.joint.design_bases if not isinstance(basis, RandomEffect)]
        return self._behind([name for basis in bases for name in basis.inputs])

    @cached_property
    def of_offsets(self) -> list[str]:
        return self._behind(self._model.spec.offsets)

    def given(self, name: str, values: Sequence[Level | None]) -> Settings:
        """Read as the model reads new rows."""
        sent = from_json({name: [as_cell(own, self._model.columns[name]) for own in values]}, self._limits)
        table, reading = as_new_rows(self._model, Reading(), sent, self._limits)
        column = table.typed([name], reading).frame(reading, self._limits)[name]
        labels = [
            "missing" if gap else column.label(own)
            for own, gap in zip(column.values.tolist(), column.missing, strict=True)
        ]
        return Settings(column, labels)

    def levels(self, name: str) -> Settings | None:
        """None for a number that some term takes as such."""
        bases = [basis for basis in self.uses.get(name, ()) if basis.inputs != [indicator_of(name)]]
        column = self._frame[name]
        own = [basis for basis in bases if isinstance(basis, Categorical) and basis.inputs == [name]]
        if own and (len(bases) == len(own) or not any(basis.members for basis in own)):
            values = self.given(name, [own[0].example_of(place) for place in range(own[0].size)]).values
            return Settings(values, own[0].levels, own[0].reference)
        if (
            len(bases) == 1
            and isinstance(basis := bases[0], Factor)
            and self._behind(basis.inputs) == [name]
            and column.type != "text"
        ):
            codes, rows = np.unique(np.where(column.missing, UNSEEN, basis.read(self._frame)[0]), return_index=True)
            is_level = (codes > UNSEEN) & (codes < basis.size)
            codes = codes[is_level].tolist()
            return Settings(
                column.take(rows[is_level]),
                [basis.levels[own] for own in codes],
                codes.index(basis.reference) if basis.reference in codes else 0,
            )
        if column.type not in ("text", "boolean"):
            return None
        codes, rows = np.unique(column.factor[0], return_index=True)
        return Settings(column.take(rows[codes >= 0]), list(column.factor[1]))
