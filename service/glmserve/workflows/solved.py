"""Fitting a spec to a frame, with no store and no reply."""

from typing import NamedTuple

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Plan, Terms
from glmserve.core.frame import Frame
from glmserve.core.inference.method import Method, Target
from glmserve.core.inference.solving import solve
from glmserve.core.solvers.solution import Solution
from glmserve.schemas.fit import FitSpec
from glmserve.workflows.context import Context
from glmserve.workflows.sizing import learn


class Solved(NamedTuple):
    terms: Terms
    method: Method
    design: Design
    solutions: list[Solution]


def solved(
    spec: FitSpec, plans: list[Plan], frame: Frame, frequency: Floats | None, targets: list[Target], context: Context
) -> Solved:
    """Learns the bases from the frame's rows, and solves for each target."""
    terms, method = learn(plans, frame, frequency, spec, targets, context)
    design = Design.of(terms.joint.layout, frame)
    with progress.stage(0.125, 1):
        return Solved(terms, method, design, solve(terms, design, frame, targets, method))
