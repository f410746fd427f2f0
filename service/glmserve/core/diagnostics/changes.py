"""Remedies as fields of another request."""

from collections.abc import Sequence
from typing import Any

from glmserve.core.design.group_plans import is_grouping
from glmserve.core.design.terms import Plan
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.inference.covariance import lies_within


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


def clustered(subject: Subject) -> dict[str, Any] | None:
    """By the first absorbed factor, or by a random grouping that holds all the others, if there is one."""
    terms, design = subject.terms, subject.design
    coarsest = min(terms.groupings, key=lambda own: terms.bases[own.basis].size * own.is_random)
    if not all(lies_within(own.codes(design), coarsest.codes(design)) for own in terms.groupings if own.is_random):
        return None
    return {"covariance": {"type": "cluster", "by": coarsest.factor(terms.bases)}}


def robust_covariance(subject: Subject) -> tuple[str, dict[str, Any] | None]:
    """The best that the model can take for unequal variances, with its name."""
    if subject.terms.is_mixed:
        return "cluster", clustered(subject)
    name = "HC3" if subject.is_plain else "HC1"
    return name, {"covariance": {"type": name}}
