"""The refusal of a model whose coefficients are infinite, with its cause and remedy."""

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.bases.factors import Factor
from glmserve.core.design.terms import INTERCEPT, Terms
from glmserve.core.errors import RefusalError, counted, listing, quote
from glmserve.core.families.base import Family
from glmserve.core.frame import Frame
from glmserve.core.inference.method import Method, Target
from glmserve.core.solvers.objective import NoMaximumError, Objective
from glmserve.core.solvers.predictors import Predictors

_RIDGE = '`penalty` {"type": "ridge"}'


def refuse_separated_levels(terms: Terms, objective: Objective, name: str) -> None:
    """A wide fit cannot look for separation in general, but the commonest kind shows in one sum for each level."""
    response = objective.response
    ends = [end for end in objective.family.link.limits if np.isfinite(end)]
    for term in terms.terms if isinstance(objective.family, Family) else ():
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
        sizes: dict[str, float] = {}
        for member in Predictors(terms, method.family_of(target)).members:
            for name, span in member.terms.layout.functions.items():
                sizes[name] = np.abs(direction[member.span][span]).max(initial=sizes.get(name, 0))
        sizes.pop(INTERCEPT, None)
        names = [
            name for name in sorted(sizes, key=lambda name: -sizes[name]) if sizes[name] > 1e-6 * max(sizes.values())
        ]
        cause = f"Every row is predicted perfectly by {listing(names)}"
    remedy = f"""For finite weights, use Firth's `penalty` {{"type": "firth"}}, or the {_RIDGE}."""
    if "firth" not in method.family.abilities or method.penalty is not None or terms.is_penalised:
        remedy = (
            f"Drop that term, or use the {_RIDGE}."
            if y.min() < y.max() and not terms.is_penalised
            else "Add rows, or drop a term."
        )
    return RefusalError(
        "separation", f"{quote(target.name)} has no finite fit. {cause}, so the weights are infinite. {remedy}"
    )


def no_maximum(error: NoMaximumError, target: Target, frame: Frame | None) -> RefusalError:
    message = f"{quote(target.name)} has no finite fit: {error.cause}."
    if frame is not None and error.rows is not None and error.rows.any() and not error.rows.all():
        rows = frame.row_numbers(error.rows)
        message += f" This comes from {counted(len(rows), 'row')}, of which the first is row {rows[0]}."
    return RefusalError("not_converged", message)
