"""The refusal of a model whose coefficients are infinite, with its cause and remedy."""

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.bases.factors import Factor
from glmserve.core.design.terms import INTERCEPT, Terms
from glmserve.core.errors import RefusalError, listing, quote
from glmserve.core.inference.method import Method, Target
from glmserve.core.solvers.objective import Objective

_RIDGE = '`penalty` {"type": "ridge"}'


def refuse_separated_levels(terms: Terms, objective: Objective, name: str) -> None:
    """A wide fit cannot look for separation in general, but the commonest kind shows in one sum for each level."""
    response = objective.response
    ends = [end for end in objective.family.link.limits if np.isfinite(end)]
    for term in terms.terms if objective.n_outputs == 1 else ():
        if len(term.components) == 1 and isinstance(basis := terms.bases[term.components[0].basis], Factor):
            (codes,), present = (
                objective.design.inputs[term.components[0].basis],
                1 if response.present is None else response.present,
            )
            for end in ends:
                stuck = np.flatnonzero(np.bincount(codes, (response.y != end) * present, basis.size) == 0)
                if len(stuck):
                    raise RefusalError(
                        "separation",
                        f"{quote(name)} is always {end:g} where {quote(term.name)} is "
                        f"{listing([basis.levels[i] for i in stuck])}, "
                        f"so those weights are infinite. A model this wide needs the {_RIDGE}.",
                    )


def separated(terms: Terms, target: Target, method: Method, direction: Floats) -> RefusalError:
    y = target.response.y if target.response.present is None else target.response.y[target.response.present]
    cause = "It has the same value in every row"
    if y.min() < y.max():
        direction = np.abs(direction.reshape(-1, terms.layout.n_functions)).max(axis=0)
        sizes = {
            name: direction[span].max(initial=0) for name, span in terms.layout.functions.items() if name != INTERCEPT
        }
        names = [
            name for name in sorted(sizes, key=lambda name: -sizes[name]) if sizes[name] > 1e-6 * max(sizes.values())
        ]
        cause = f"Every row is predicted perfectly by {listing(names)}"
    remedy = f"""For finite weights, use Firth's `penalty` {{"type": "firth"}}, or the {_RIDGE}."""
    if method.family_name not in ("binomial", "poisson") or method.penalty is not None or terms.is_penalised:
        remedy = (
            f"Drop that term, or use the {_RIDGE}."
            if y.min() < y.max() and not terms.is_penalised
            else "Add rows, or drop a term."
        )
    return RefusalError(
        "separation", f"{quote(target.name)} has no finite fit. {cause}, so the weights are infinite. {remedy}"
    )
