"""Remedies as fields of another request."""

from collections.abc import Sequence
from typing import Any

from glmserve.core.design.group_plans import is_grouping
from glmserve.core.design.terms import Plan
from glmserve.core.diagnostics.subject import Subject


def basis_of(plans: Sequence[Plan]) -> list[dict[str, Any]]:
    """One spec for each term. A plan with no name gets the usual one."""
    specs = []
    for plan in plans:
        of = [part.model_dump(exclude_none=True) for part in plan.parts]
        usual = ":".join(part.name or part.usual_name for part in plan.parts)
        spec = of[0] if len(of) == 1 else {"type": "interaction", "of": of}
        specs.append(spec if plan.name in ("", usual) else {**spec, "name": plan.name})
    return specs


def fixed_plans(plans: Sequence[Plan]) -> list[Plan]:
    return [plan for plan in plans if not is_grouping(plan)]


def by_coarsest_grouping(subject: Subject) -> dict[str, Any]:
    """Clusters that hold whole random groups, or those of the first absorbed factor."""
    terms = subject.terms
    grouping = min(terms.groupings, key=lambda own: terms.bases[own.basis].size * own.is_random)
    return {"covariance": {"type": "cluster", "by": grouping.factor(terms.bases)}}


def robust_covariance(subject: Subject) -> tuple[str, dict[str, Any]]:
    """The best that the model can take for unequal variances, with its name."""
    if any(grouping.is_random for grouping in subject.terms.groupings):
        return "cluster", by_coarsest_grouping(subject)
    name = "HC1" if subject.terms.absorbs or subject.method.instruments else "HC3"
    return name, {"covariance": {"type": name}}
