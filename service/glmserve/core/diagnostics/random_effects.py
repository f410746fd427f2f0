"""Whether the random effects are normally distributed from level to level."""

import numpy as np

from glmserve.core.diagnostics.check import Finding, judge, p_of
from glmserve.core.diagnostics.distribution import PRACTICAL_GAP, Shape
from glmserve.core.diagnostics.subject import SAMPLE_ROWS, Subject
from glmserve.core.errors import quote
from glmserve.core.inference.group_report import levels_of

_LEAST_LEVELS = 8


def random_effects(subject: Subject) -> Finding:
    """Each estimate is shrunk, and by how much depends on its level's rows. With a draw of its own error added, it is
    a draw of the effect itself."""
    shapes = []
    for grouping, own, errors in zip(
        subject.terms.groupings, subject.fit.effects, subject.errors_of_effects, strict=True
    ):
        drawn = own.values + errors
        for place in np.flatnonzero(np.asarray(own.covariance).diagonal()) if len(drawn) >= _LEAST_LEVELS else ():
            shapes.append(
                (Shape.of(drawn[:: len(drawn) // SAMPLE_ROWS + 1, place]), grouping, own.values[:, place], place)
            )
    if not shapes:
        return Finding("not_applicable", "The random effects are too few, or vary too little, to show a distribution.")
    shape, grouping, values, place = min(shapes, key=lambda found: (p_of(found[0].test), -found[0].gap))
    verdict = judge(p_of(shape.test) * len(shapes), shape.gap, PRACTICAL_GAP)
    if verdict == "ok":
        return Finding("ok", "The random effects are about normally distributed.", shape.gap, shape.tests)
    farthest = levels_of(subject.terms, grouping)[int(np.abs(values).argmax())]
    message = (
        f"In {quote(grouping.name)}, the effects {quote(grouping.functions[place])} have {shape.words} than the normal "
        f"distribution. The farthest level is {quote(farthest)}. Intervals for a new level are wrong, and far levels "
        "are shrunk too much. The weights are little harmed."
    )
    remedy = "Look for an input that sets the far levels apart, or absorb the factor, which assumes no distribution."
    return Finding(verdict, message, shape.gap, shape.tests, remedy)
