"""The rows from which expressions such as scale(x) learn: those that the fit will use, with their frequencies."""

from collections.abc import Iterable

import numpy as np

from glmserve.core.arrays import Bools
from glmserve.core.expressions.summaries import learns, summarises
from glmserve.core.expressions.syntax import Tree, parse
from glmserve.core.formulas.atoms import TrainingRows
from glmserve.core.frame import Frame, columns_behind
from glmserve.schemas.fit import FitSpec
from glmserve.workflows.targets import amounts


def _trees(variables: Iterable[str], frame: Frame) -> dict[str, Tree]:
    return {name: parse(name, frame.limits) for name in variables if name not in frame.columns}


def rows_to_learn_from(spec: FitSpec, inputs: list[str], formulas: list[str], frame: Frame) -> TrainingRows:
    """All the frame's rows, unless something is learned from them."""
    targets = spec.target or []
    trees = _trees([*targets, *inputs, *spec.roles], frame)
    is_in_formula = any(summarises(parse(formula, frame.limits)) for formula in formulas)
    if not (is_in_formula or any(map(learns, trees.values()))):
        return TrainingRows(frame, None)

    def gaps(variable: str) -> Bools:
        """A gap that comes from what was learned, as one beyond the breaks of `cut` does, must not change that."""
        if variable in trees and summarises(trees[variable]):
            return frame[variable].missing & frame.missing(columns_behind([variable], frame.columns, frame.limits))
        return frame[variable].missing

    lost = np.logical_and.reduce([gaps(name) for name in targets])
    for name in dict.fromkeys([*inputs, *spec.roles]):
        lost |= gaps(name)
    for role in ("weights", "frequency", "trials"):
        if (values := amounts(frame, getattr(spec, role), role)) is not None:
            lost |= values == 0
    if lost.all():  # the fit is refused, with the cause
        return TrainingRows(frame, None)
    used = frame.take(np.flatnonzero(~lost)) if lost.any() else frame
    return TrainingRows(used, amounts(used, spec.frequency, "frequency"))


def definitions(variables: Iterable[str], rows: TrainingRows) -> dict[str, str]:
    trees = {name: tree for name, tree in _trees(variables, rows.frame).items() if learns(tree)}
    learned = {name: rows.frame.learned(tree, rows.frequency) for name, tree in trees.items()}
    return {name: text for name, text in learned.items() if text != trees[name].text}
