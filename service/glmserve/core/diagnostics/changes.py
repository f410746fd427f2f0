"""Terms as the `basis` of another request."""

from collections.abc import Sequence
from typing import Any

from glmserve.core.design.terms import Plan


def basis_of(plans: Sequence[Plan]) -> list[dict[str, Any]]:
    """One spec for each term. A plan with no name gets the usual one."""
    specs = []
    for plan in plans:
        of = [part.model_dump(exclude_none=True) for part in plan.parts]
        usual = ":".join(part.name or part.usual_name for part in plan.parts)
        spec = of[0] if len(of) == 1 else {"type": "interaction", "of": of}
        specs.append(spec if plan.name in ("", usual) else {**spec, "name": plan.name})
    return specs
