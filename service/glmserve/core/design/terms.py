"""From basis specs to a model's terms: their names, their sizes, and which functions each keeps."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from scipy.sparse import csr_array

from glmserve.core.arrays import Floats, Ints
from glmserve.core.bases.base import Basis, Part, Spec
from glmserve.core.bases.factors import Factor
from glmserve.core.bases.registry import LearnedBasis
from glmserve.core.design.conditioning import Conditioner, Key
from glmserve.core.design.grouping import Grouping
from glmserve.core.design.layout import Layout
from glmserve.core.design.term import Component, Term
from glmserve.core.errors import RefusalError, quote
from glmserve.core.frame import Frame
from glmserve.core.limits import Limits
from glmserve.core.parallel import ordered_map

INTERCEPT = "intercept"
# A name is held in the model and, several times, in the reply and its copies on the way to the store.
_COPIES_OF_A_NAME = 24


class Plan(NamedTuple):
    """A term before anything is learned. `spec` is the position of the basis spec that made it."""

    name: str
    parts: list[Part]
    spec: int


class Size(NamedTuple):
    """A design's size, known before anything is learned."""

    n_functions: int
    n_not_indicators: int
    widest: str


class Function(NamedTuple):
    name: str
    term: str
    level: str | None


class Terms(BaseModel):
    """Everything that turns rows into basis functions. The intercept is the first term, with no components.

    These are the terms of the mean. `parts` holds those of any other part of the model, such as its dispersion.
    `groupings` add effects to the mean that are not in the design, though it reads their bases.
    """

    model_config = ConfigDict(frozen=True)

    bases: list[LearnedBasis]
    terms: list[Term]
    parts: dict[str, "Terms"] = {}
    groupings: list[Grouping] = []

    def of(self, part: str) -> "Terms":
        return self.parts.get(part, self)

    def with_part(self, part: str, own: "Terms") -> "Terms":
        if part in self.parts:
            return self.changed(parts=self.parts | {part: own})
        return self.changed(bases=own.bases, terms=own.terms)

    def changed(self, **fields: Any) -> "Terms":
        """Unlike a plain copy, it keeps nothing that was worked out from the old fields."""
        return Terms.model_construct(**{name: getattr(self, name) for name in Terms.model_fields} | fields)

    @property
    def design_bases(self) -> list[LearnedBasis]:
        """Those that the terms use, which leaves out the groupings' own."""
        used = {part.basis for term in self.terms for part in term.components}
        return [basis for place, basis in enumerate(self.bases) if place in used]

    @property
    def is_mixed(self) -> bool:
        return any(grouping.is_random for grouping in self.groupings)

    @property
    def absorbs(self) -> bool:
        """The intercept then only helps to condition the design, and is not reported."""
        return any(not grouping.is_random for grouping in self.groupings)

    @cached_property
    def joint(self) -> "Terms":
        """Every part's terms, each once, so that one design serves the whole model. The mean's bases come first."""
        if not self.parts:
            return self
        terms = {_content(term): term for own in self._placed.values() for term in own}
        ordered = sorted(terms.values(), key=lambda term: bool(term.components))
        named = [term.model_copy(update={"name": str(place)}) for place, term in enumerate(ordered)]
        return Terms(bases=self._shared_bases[0], terms=named)

    @cached_property
    def _shared_bases(self) -> tuple[list[LearnedBasis], dict[str | None, Sequence[int]]]:
        """Every part's bases, each once, and the places among them of each part's own. The mean's key is None."""
        bases, dumps = list(self.bases), [basis.model_dump() for basis in self.bases]
        places: dict[str | None, Sequence[int]] = {None: range(len(bases))}
        for part, own in self.parts.items():
            own_dumps = [basis.model_dump() for basis in own.bases]
            for basis, dump in zip(own.bases, own_dumps, strict=True):
                if dump not in dumps:
                    bases.append(basis)
                    dumps.append(dump)
            places[part] = list(map(dumps.index, own_dumps))
        return bases, places

    @cached_property
    def _placed(self) -> dict[str | None, list[Term]]:
        """Each part's terms, with their components numbered as in `joint`."""
        return {
            part: [
                term.model_copy(
                    update={"components": [c.model_copy(update={"basis": places[c.basis]}) for c in term.components]}
                )
                for term in self.of(part or "").terms
            ]
            for part, places in self._shared_bases[1].items()
        }

    def columns(self, part: str) -> Ints | slice:
        """Where a part's functions are among those of `joint`."""
        return self._columns.get(part, self._columns[None]) if self.parts else slice(None)

    def basis_places(self, part: str) -> Sequence[int]:
        """Where a part's bases are among those of `joint`."""
        return self._shared_bases[1][part] if part in self.parts else range(len(self.bases))

    @cached_property
    def _columns(self) -> dict[str | None, Ints]:
        every = np.arange(self.joint.layout.n_functions)
        spans = {_content(term): every[self.joint.layout.functions[term.name]] for term in self.joint.terms}
        return {part: np.concatenate([spans[_content(term)] for term in own]) for part, own in self._placed.items()}

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.bases, self.terms)

    @cached_property
    def reporting(self) -> csr_array:
        """The matrix that turns conditioned coefficients into reported ones."""
        return Conditioner(self.bases, self.terms).reporting()

    @cached_property
    def is_penalised(self) -> bool:
        return any(basis.penalties for basis in self.joint.design_bases)

    @cached_property
    def constant(self) -> Floats | None:
        """Conditioned coefficients that give 1 in every row, if the model holds a constant."""
        combination = Conditioner(self.bases, self.terms).express(Key())
        if combination is None:
            return None
        coefficients = np.zeros(self.layout.n_functions)
        coefficients[list(combination)] = list(combination.values())
        return coefficients

    @property
    def has_intercept(self) -> bool:
        return bool(self.terms) and not self.terms[0].components

    @cached_property
    def functions(self) -> list[Function]:
        return [function for term in self.terms for function in self._functions_of(term)]

    @cached_property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(variable for basis in self.joint.bases for variable in basis.inputs))

    def learned(self, term: Term) -> dict[str, Any]:
        by_name = {part.name: self.bases[part.basis].learned() for part in term.components}
        return next(iter(by_name.values())) if len(by_name) == 1 else by_name

    def _functions_of(self, term: Term) -> Iterator[Function]:
        choices = []
        for part in term.components:
            basis = self.bases[part.basis]
            names, levels = basis.names(part.name), basis.levels if isinstance(basis, Factor) else None
            choices.append([(names[index], levels[index] if levels else None) for index in part.kept(basis)])
        if len(choices) == 1:  # a factor may have very many levels
            yield from [Function(name, term.name, level) for name, level in choices[0]]
            return
        for choice in product(*reversed(choices)):
            name = ":".join(name for name, _ in reversed(choice)) or INTERCEPT
            yield Function(name, term.name, ":".join(level for _, level in reversed(choice) if level) or None)


def _content(term: Term) -> tuple[object, ...]:
    return tuple((component.basis, component.reduced, component.form) for component in term.components)


def intercept_only() -> Terms:
    return Terms(bases=[], terms=[Term(name=INTERCEPT, components=[], spec=None)])


def plan_terms(specs: Sequence[Spec], limits: Limits) -> list[Plan]:
    plans: list[Plan] = []
    for position, spec in enumerate(specs):
        for parts in spec.products():
            plans.append(Plan(spec.name or ":".join(part.name or part.usual_name for part in parts), parts, position))
        limits.check("max_terms", len(plans), f"With {quote(plans[-1].name)} the model has {{}} terms")
    _refuse_duplicates([plan.name for plan in plans], "terms")
    return plans


def variables_of(plans: Sequence[Plan]) -> list[str]:
    return list(dict.fromkeys(variable for plan in plans for part in plan.parts for variable in part.variables))


def learn_terms(
    plans: Sequence[Plan],
    frame: Frame,
    frequency: Floats | None,
    intercept: bool,
    admit: Callable[[Size], None] | None = None,
) -> Terms:
    """`admit` hears the design's size before anything large is allocated."""
    identities = [[_identity(part) for part in plan.parts] for plan in plans]
    parts = {key: part for plan, keys in zip(plans, identities) for key, part in zip(keys, plan.parts)}  # noqa: B905
    counts = dict(zip(parts, ordered_map(lambda p: p.count_functions(frame), [*parts.values()], frame.n_rows)))  # noqa: B905
    sizes = [prod(max(counts[key], 1) for key in keys) for keys in identities]
    widest = plans[sizes.index(max(sizes))].name if plans else INTERCEPT
    frame.limits.check("max_design_columns", sum(sizes), f"With the term {quote(widest)} the design has {{}} columns")
    if admit is not None:
        others = (prod(max(counts[key], 1) for key in keys if not parts[key].is_indicators) for keys in identities)
        admit(Size(sum(sizes) + 1, sum(others), widest))

    bases = list(ordered_map(lambda part: _learn(part, frame, frequency), list(parts.values()), frame.n_rows))
    position = {key: index for index, key in enumerate(parts)}
    members = [[position[key] for key in keys] for keys in identities]
    terms = [Term(name=INTERCEPT, components=[], spec=None)] if intercept else []
    for plan, indices, reduced in zip(plans, members, _marginality(members, bases, intercept), strict=True):
        if len(set(indices)) < len(indices):
            raise RefusalError("invalid_request", f"The term {quote(plan.name)} multiplies a basis by itself.")
        names = [plan.name] if len(indices) == 1 else [part.name or part.usual_name for part in plan.parts]
        components = [
            Component(basis=index, name=name, reduced=drops, form="scaled")
            for index, name, drops in zip(indices, names, reduced, strict=True)
        ]
        terms.append(Term(name=plan.name, components=components, spec=plan.spec))
    terms = Conditioner(bases, terms).centred_where_possible()
    uncentred = {part.basis for term in terms for part in term.components if part.form != "centred"}
    for index, part in enumerate(parts.values()):
        if index in uncentred:
            with _refusing_overflow(part):
                bases[index] = part.without_margin(bases[index], frame, frequency)
    _admit_names(terms, bases, frame.limits)
    result = Terms(bases=bases, terms=terms)
    _refuse_duplicates([function.name for function in result.functions], "functions")
    if not result.functions:
        raise RefusalError("invalid_request", "The model has no functions. Give it a basis or an intercept.")
    return result


def _admit_names(terms: Sequence[Term], bases: Sequence[Basis], limits: Limits) -> None:
    """A function is named after its levels, so an interaction repeats each label many times."""
    size = 0.0
    for term in terms:
        own = [bases[part.basis] for part in term.components]
        labels = sum(sum(map(len, basis.levels)) / max(basis.size, 1) for basis in own if isinstance(basis, Factor))
        size += _COPIES_OF_A_NAME * (len(term.name) + labels) * prod(basis.size for basis in own)
        limits.check("memory_limit", size, f"With the term {quote(term.name)} the functions' names need {{}}")


def _learn(part: Part, frame: Frame, frequency: Floats | None) -> Basis:
    """A number's filled gaps would crowd knots and breaks at its mean, so they are left out."""
    filled = [name for name in part.variables if name in frame.fills and not isinstance(frame.fills[name].value, str)]
    if filled and not (known := ~frame.unfilled.missing(filled)).all() and known.any():
        frame, frequency = frame.take(np.flatnonzero(known)), None if frequency is None else frequency[known]
    with _refusing_overflow(part):
        return part.learn(frame, frequency)


@contextmanager
def _refusing_overflow(part: Part) -> Iterator[None]:
    try:
        yield
    except (OverflowError, ValidationError):  # a learned basis holds only finite numbers
        problem = f"The numbers in the term {quote(part.name or part.usual_name)} overflow. Rescale its inputs."
        raise RefusalError("invalid_data", problem) from None


def _identity(part: Part) -> str:
    return repr([value for field, value in part.__dict__.items() if field != "name"])


def _marginality(members: list[list[int]], bases: Sequence[Basis], intercept: bool) -> list[list[bool]]:
    """R's rule: a factor drops its reference when an earlier term, lower orders first, holds the rest of its term."""
    reduced: list[list[bool]] = [[] for _ in members]
    earlier: list[set[int]] = []
    may_drop = intercept  # without one, the first factor keeps every level, whichever term it is in
    for index in sorted(range(len(members)), key=lambda index: len(members[index])):
        for basis in members[index]:
            margin = set(members[index]) - {basis}
            sums_to_one = bases[basis].redundant is not None
            # Shrinking each level towards a reference would make the fit depend on which that is.
            is_held = any(margin <= term for term in earlier) and not any(bases[b].penalties for b in margin)
            reduced[index].append(sums_to_one and may_drop and (not margin or is_held))
            may_drop = may_drop or sums_to_one
        earlier.append(set(members[index]))
    return reduced


def _refuse_duplicates(names: list[str], kind: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            remedy = "Remove one, or give its spec another `name`."
            raise RefusalError("invalid_request", f"{count} {kind} are named {quote(name)}. {remedy}")
