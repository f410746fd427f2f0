"""What stands for a gap in an input, under `missing: keep`."""

from dataclasses import replace

import numpy as np
from pydantic import BaseModel, FiniteFloat

from glmserve.core.columns import Column

MISSING_LEVEL = "missing"


class Fill(BaseModel, frozen=True):
    """A factor's `value` is a level. One that `has_weight` had gaps in training, and so an estimate for them."""

    value: FiniteFloat | str
    has_weight: bool

    def into(self, column: Column) -> Column:
        if not column.extent.has_missing:
            return column
        if isinstance(self.value, str):
            codes, labels = column.factor
            levels = list(dict.fromkeys([*labels, self.value]))
            are_numbers = column.type != "text" or column.convention.labels_are_numbers
            convention = replace(column.convention, labels_are_numbers=are_numbers)
            codes = np.where(codes < 0, levels.index(self.value), codes).astype(np.int32)
            return Column("text", codes, levels, column.doubt, convention=convention)
        if column.type == "text":  # whoever asks for its numbers is refused, unless it has only gaps
            return column if column.levels else Column("number", np.full(len(column), self.value))
        local = None if column.local is None else np.where(column.missing, self.value, column.local)
        return replace(
            column, values=np.where(column.missing, self.value, column.numbers), local=local, known_extent=None
        )
