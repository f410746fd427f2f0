"""The objective that suits a family."""

from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.families.registry import AnyFamily
from glmserve.core.families.response import Response
from glmserve.core.solvers.glm_objective import GlmObjective
from glmserve.core.solvers.joint_objective import JointObjective
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.predictors import Predictors


def objective_of(terms: Terms, design: Design, response: Response, family: AnyFamily) -> Objective:
    """With no penalty, and no row at a limit."""
    if isinstance(family, Likelihood):
        return JointObjective(design, response, family, predictors=Predictors(terms, family))
    return GlmObjective(design, response, family)
