"""Taking the random effects out of a model's plans, and learning them and the absorbed factors as groupings."""

from collections import Counter
from collections.abc import Sequence

from glmserve.core.arrays import Floats
from glmserve.core.bases.factors import Categorical
from glmserve.core.bases.linear import ExpressionSpec, LinearSpec
from glmserve.core.bases.random_effect import RandomEffectSpec
from glmserve.core.bases.registry import GroupedSpec
from glmserve.core.design.grouping import Grouping
from glmserve.core.design.terms import Plan, Terms, intercept_only, learn_terms, plan_terms
from glmserve.core.errors import RefusalError, quote
from glmserve.core.frame import Frame
from glmserve.core.parallel import ordered_map

MOST_FUNCTIONS = 20


def is_grouping(plan: Plan) -> bool:
    """A random effect alone, or times plain numbers. Any other product is a penalised term of the design."""
    others = [part for part in plan.parts if not isinstance(part, LinearSpec | ExpressionSpec)]
    return len(others) == 1 and isinstance(others[0], RandomEffectSpec)


def with_groupings(
    terms: Terms, random: Sequence[Plan], absorbed: Sequence[str], frame: Frame, frequency: Floats | None
) -> Terms:
    bases, groupings = list(terms.bases), []
    for name, (_, levels) in zip(absorbed, ordered_map(frame.groups, absorbed, frame.n_rows), strict=True):
        own = intercept_only()
        groupings.append(
            Grouping(name=name, kind="absorbed", basis=len(bases), terms=own.terms, functions=["intercept"])
        )
        bases.append(Categorical.model_construct(inputs=[name], levels=list(levels), reference=0))
    for plan in random:
        effect = next(part for part in plan.parts if isinstance(part, RandomEffectSpec))
        own = _functions_of(plan, effect, frame, frequency)
        placed = [
            term.model_copy(
                update={
                    "components": [
                        part.model_copy(update={"basis": part.basis + len(bases), "form": "raw"})
                        for part in term.components
                    ]
                }
            )
            for term in own.terms
        ]
        bases += [*own.bases, effect.learn_levels(frame)]
        groupings.append(
            Grouping(
                name=plan.name,
                kind="correlated" if isinstance(effect, GroupedSpec) and effect.correlated else "independent",
                basis=len(bases) - 1,
                terms=placed,
                functions=[function.name for function in own.functions],
                is_listed=not isinstance(effect, GroupedSpec),
            )
        )
    for (factor, function), count in Counter((g.factor(bases), f) for g in groupings for f in g.functions).items():
        if count > 1:
            remedy = "For a slope that is unrelated to the intercept write (1 | g) + (0 + x | g), or (x || g)."
            raise RefusalError("invalid_request", f"{quote(factor)} has the effect {quote(function)} twice. {remedy}")
    return terms.changed(bases=bases, groupings=groupings)


def _functions_of(plan: Plan, effect: RandomEffectSpec, frame: Frame, frequency: Floats | None) -> Terms:
    numbers = [part for part in plan.parts if part is not effect]
    if numbers and isinstance(effect, GroupedSpec):
        raise RefusalError("invalid_request", f"In {quote(plan.name)}, put the slope before the bar: (0 + x | g).")
    if not isinstance(effect, GroupedSpec):
        name = ":".join(part.name or part.usual_name for part in numbers)
        return learn_terms([Plan(name, numbers, 0)] if numbers else [], frame, frequency, not numbers)
    plans = plan_terms(effect.slopes, frame.limits)
    if any(part.is_penalised for own in plans for part in own.parts):
        raise RefusalError("invalid_request", f"The slopes of {quote(plan.name)} cannot be smooths or random effects.")
    terms = learn_terms(plans, frame, frequency, effect.intercept)
    if len(terms.functions) > MOST_FUNCTIONS:
        problem = f"{quote(plan.name)} gives each level {len(terms.functions):,} effects, over the limit of"
        raise RefusalError("too_large", f"{problem} {MOST_FUNCTIONS}. For one effect in each cell write (1 | a:b).")
    return terms
