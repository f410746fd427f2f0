"""What a formula's terms are products of, and how those that depend on the rows become basis specs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from glmserve.core.arrays import Floats
from glmserve.core.bases.base import Part, Spec
from glmserve.core.bases.factors import CategoricalSpec
from glmserve.core.bases.linear import LinearSpec
from glmserve.core.errors import RefusalError, counted, quote
from glmserve.core.frame import Frame


class TrainingRows(NamedTuple):
    frame: Frame
    frequency: Floats | None


@dataclass(frozen=True)
class Unsettled:
    """An atom whose spec waits for the rows: for its variables' types, their levels, or a summary of them."""

    variables: list[str]
    settle: Callable[[TrainingRows], Spec]
    labels: Sequence[str] = ()  # those of the variables that are groupings


Atom = Spec | Unsettled


def bare_column(name: str) -> Unsettled:
    return bare(name, LinearSpec.model_construct(type="linear", inputs=[name]))


def bare(variable: str, as_number: Part) -> Unsettled:
    """A column or expression with no basis named. Its type decides: numbers are linear, the rest are factors."""

    def settle(rows: TrainingRows) -> Spec:
        frame = rows.frame
        column = frame[variable]
        if column.type in ("number", "datetime"):
            if column.doubt is not None:
                frame.refuse_rows(variable, ~column.missing, column.doubt.reason)
            return as_number
        frame.refuse_doubt(variable)
        is_declared = column.convention.categories is not None and variable not in frame.columns
        n_present = frame.n_rows - int(column.missing.sum()) if len(column.levels) >= 5 and not is_declared else 0
        if n_present and len(column.levels) > 0.9 * n_present:
            raise RefusalError(
                "invalid_data",
                f"{quote(variable)} has {len(column.levels):,} different values in {counted(n_present, 'row')}, like "
                "an ID. Name the terms that you want and leave it out, or declare it `categorical` if it is a factor.",
            )
        return CategoricalSpec.model_construct(type="categorical", inputs=[variable])

    return Unsettled([variable], settle)
