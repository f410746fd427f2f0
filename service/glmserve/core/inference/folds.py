"""Rows dealt into folds: at random, by group, or forward in time."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from glmserve.core.arrays import Bools, Ints
from glmserve.core.errors import RefusalError, quote
from glmserve.core.frame import Frame
from glmserve.core.options import Options, Variable

Seed = Annotated[int, Field(ge=0, lt=2**63)]


class CrossValidationOptions(Options):
    folds: int = Field(5, ge=2, le=1000)
    seed: Seed = 0
    group_by: Variable | None = None
    """Keeps each group's rows in one fold."""
    order_by: Variable | None = None
    """Trains on the past, and tests on what follows."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.order_by is not None and (self.group_by is not None or self.seed):
            raise ValueError("with `order_by` the folds follow time, so `group_by` and `seed` do not apply.")
        return self

    @property
    def variables(self) -> list[str]:
        return [variable for variable in (self.group_by, self.order_by) if variable is not None]

    def splits(self, frame: Frame) -> list[tuple[Bools, Bools]]:
        """For each fold, the rows to fit and the rows to test."""
        of = _fold_of_each_row(frame, self)
        return [(of < fold if self.order_by else of != fold, of == fold) for fold in range(self.folds)]


def _fold_of_each_row(frame: Frame, options: CrossValidationOptions) -> Ints:
    """Each row's fold. Forward in time the earliest rows are in fold -1, which is never tested."""
    variable = options.order_by or options.group_by
    groups: Ints = np.arange(frame.n_rows)
    if variable is not None:
        frame.refuse_rows(variable, frame[variable].missing, "leaves the row with no fold. Fill it in.")
        if options.order_by is not None:
            frame.order(variable)
        groups = (frame[variable].factor if options.order_by else frame.groups(variable))[0].astype(np.intp)
    sizes, n_parts = np.bincount(groups), options.folds + (options.order_by is not None)
    if len(sizes) < n_parts:
        unit = "rows" if variable is None else f"different values of {quote(variable)}"
        raise RefusalError(
            "invalid_request", f"{options.folds} folds need {n_parts} {unit}, and there are {len(sizes)}."
        )
    order = np.arange(len(sizes)) if options.order_by else np.random.default_rng(options.seed).permutation(len(sizes))
    # Cut into parts of about equal rows, between groups, leaving at least one group for each part.
    steps = np.arange(1, n_parts)
    cuts = np.searchsorted(np.cumsum(sizes[order]), steps * frame.n_rows / n_parts - 1e-9) + 1
    cuts = np.minimum(np.maximum.accumulate(np.maximum(cuts - steps, 0)), len(sizes) - n_parts) + steps
    part = np.empty(len(sizes), np.intp)
    part[order] = np.searchsorted(cuts, np.arange(len(sizes)), side="right")
    return part[groups] - (options.order_by is not None)
