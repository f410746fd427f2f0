"""A stored model as a graph from its input columns to its results, following `predicted` step by step."""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from math import prod

import numpy as np

from glmserve.core import graph
from glmserve.core.arrays import Floats
from glmserve.core.bases.base import Form
from glmserve.core.design.layout import Layout
from glmserve.core.design.term import Component
from glmserve.core.errors import RefusalError, quote
from glmserve.core.expressions.described_labels import position_among
from glmserve.core.expressions.description import Describer
from glmserve.core.expressions.syntax import parse
from glmserve.core.families.likelihood import FAR, Likelihood
from glmserve.core.families.traits import MEAN
from glmserve.core.fills import Fill
from glmserve.core.frame import columns_behind
from glmserve.core.graph import Described, Node, Value, where
from glmserve.core.inference.effects_in_rows import absorbed_probes
from glmserve.core.inference.fit import Fit
from glmserve.core.limits import Limits
from glmserve.core.solvers.predictors import Predictors
from glmserve.schemas.stored import StoredModel

_MOST_NUMBERS = 500_000


class ModelGraph:
    def __init__(self, model: StoredModel, limits: Limits) -> None:
        self._model, self._limits, self._size = model, limits, 0
        variables = [*model.terms.variables, *model.spec.offsets]
        self.columns = {name: _column(name, model) for name in columns_behind(variables, model.columns, limits)}
        describer = Describer(self.columns)
        self._values = {
            name: self.columns.get(name)
            or describer.value(parse(model.definitions.get(name, name), limits.for_definitions))
            for name in variables
        }
        self._values |= {name: _filled(self._values[name], fill) for name, fill in model.fills.items()}
        self._described = cache(self._describe)

    def means(self) -> dict[str, dict[str, Node]]:
        """For each target, its results by the names that they have in `/predict`'s files."""
        return {target: dict(self._results(target, fit)) for target, fit in self._model.fits.items()}

    def _results(self, target: str, fit: Fit) -> Iterator[tuple[str, Node]]:
        known = [value.is_known for value in self._values.values()]
        if isinstance(fit.family, Likelihood):
            for (name, key, _), node in zip(fit.family.outputs, self._outputs(fit, fit.family), strict=True):
                yield f"{target}.{name}" + ("" if key is None else f".{key}"), graph.provided(known, node)
        elif self._model.terms.absorbs:
            for probe, tables in absorbed_probes(fit):
                known.append(abs(graph.total([*self._etas(fit, probe), *self._effects(tables)])) <= 1)
            yield f"{target}.mean", self._mean(fit, known)
        else:
            known += [abs(probe) <= 1 for column in fit.aliased_probes.T for probe in self._etas(fit, column)]
            yield f"{target}.mean", self._mean(fit, known)

    def _offsets(self, part: str) -> list[Node]:
        spec = self._model.spec
        offset = spec.offset if part == MEAN else spec.parts[part].offset if part in spec.parts else None
        offsets = [] if offset is None else [self._values[offset].node]
        return offsets + ([graph.log(self._values[spec.exposure].node)] if spec.exposure and part == MEAN else [])

    def _added(self, fit: Fit, part: str) -> list[Node]:
        return self._offsets(part) + (self._effects([own.values for own in fit.effects]) if part == MEAN else [])

    def _effects(self, tables: Sequence[Floats]) -> list[Node]:
        """Each of a grouping's terms, times its factor, is a term like any other."""
        bases, addends = self._model.terms.bases, []
        for grouping, table in zip(self._model.terms.groupings, tables, strict=True):
            factor = Component(basis=grouping.basis, name="", reduced=False, form="raw")
            products = [term.model_copy(update={"components": [factor, *term.components]}) for term in grouping.terms]
            layout = Layout(bases, products)
            addends += self._addends(layout, layout.to_stored(table.T.ravel()))
        return addends

    def _mean(self, fit: Fit, known: list[Node]) -> Node:
        link, (low, high) = fit.family.link, fit.family.eta_range
        eta = graph.total([*self._etas(fit, fit.coefficients), *self._added(fit, MEAN)])
        high = min(high, 709) if link.name == "log" else high
        within = [eta >= low] * bool(low > -np.inf) + [eta <= high] * bool(high < np.inf)
        mean = graph.provided(within, link.described(eta))
        if fit.directions.size:
            ends = np.array([-np.inf, np.inf])
            falling, rising = np.where((fit.family.eta_range == ends), link.to_mean(ends).value, np.nan)
            limit = graph.MISSING
            for (side,) in (self._etas(fit, own) for own in fit.directions.T[::-1]):
                limit = where(side > 1, rising, where(side < -1, falling, limit))
            for (probe,) in (self._etas(fit, own) for own in fit.separated_probes.T):
                mean = where(abs(probe) > 1, limit, mean)
        return graph.provided([*known, graph.is_finite(eta)], mean)

    def _outputs(self, fit: Fit, likelihood: Likelihood) -> list[Node]:
        pairs = zip(self._etas(fit, fit.coefficients), likelihood.predictors, strict=True)
        etas, (low, high) = (
            [graph.total([eta, *self._added(fit, part)]) for eta, (part, _) in pairs],
            likelihood.eta_range,
        )
        valid = [
            *map(graph.is_finite, etas),
            *[etas[0] >= low] * bool(low > -np.inf),
            *[etas[0] <= high] * bool(high < np.inf),
        ]
        arguments = likelihood.arguments(etas)
        for direction in fit.directions.T:
            arguments = likelihood.described_at_limit(arguments, likelihood.arguments(self._etas(fit, direction)))
        estimable = [[abs(probe) <= 1 for probe in self._etas(fit, column)] for column in fit.aliased_probes.T]
        outputs = likelihood.described_if_estimable(
            arguments, [[own[k] for own in estimable] for k in range(len(etas))]
        )
        return [graph.provided([*valid, abs(own) < FAR], own) for own in outputs]

    def _describe(self, position: int, form: Form) -> list[Described]:
        basis = self._model.terms.joint.bases[position]
        self._count(basis.size * len(basis.inputs))
        return basis.describe([self._values[variable] for variable in basis.inputs], form)

    def _etas(self, fit: Fit, coefficients: Floats) -> list[Node]:
        """One for each linear predictor that the conditioned coefficients hold."""
        layout, each = self._model.terms.joint.layout, Predictors(self._model.terms, fit.family).stored(coefficients)
        return [graph.total(self._addends(layout, stored)) for stored in each]

    def _addends(self, layout: Layout, stored: Floats) -> list[Node]:
        addends = []
        for slot in sorted(layout.slots.values(), key=lambda slot: slot.functions.start):
            factors = [factor for part in reversed(slot.nesting) for factor in self._described(part.basis, part.form)]
            self._count(prod(factor.n_pieces * len(factor.values) for factor in factors))
            index = None
            for factor in factors:
                if factor.piece is not None:
                    index = factor.piece if index is None else index * factor.n_pieces + factor.piece
            addends.append(_combined(factors, index, stored[slot.stored][None]))
        return addends

    def _count(self, n_numbers: int) -> None:
        self._size += n_numbers
        if self._size > _MOST_NUMBERS:
            raise RefusalError(
                "too_large", f"The export would hold over {_MOST_NUMBERS:,} numbers. Export it as `json`."
            )


def described_product(model: StoredModel, limits: Limits) -> tuple[dict[str, Value], dict[str, dict[str, Node]]]:
    """The columns and the `means` of a model, or of a product of several."""
    first, *others = (ModelGraph(own, limits) for own in model.multiplied)
    columns, means = dict(first.columns), first.means()
    for other in others:
        for name, value in other.columns.items():
            if columns.setdefault(name, value).type != value.type:
                raise RefusalError("invalid_request", f"The models take {quote(name)} as different types.")
        (factor,) = (node for own in other.means().values() for node in own.values())
        means = {target: {name: node * factor for name, node in own.items()} for target, own in means.items()}
    return columns, means


def _column(name: str, model: StoredModel) -> Value:
    """The engine's own column, less the values that the model takes for gaps."""
    kind, convention = model.columns[name], model.conventions[name]
    node = Node("column", data=(name, "single" if convention.is_single else kind))
    marks = (
        map(graph.text, convention.missing_values or ())
        if kind == "text"
        else map(graph.number, convention.gap_values(kind))
    )
    if tests := [node.equals(mark) for mark in marks]:
        node = where(reduce(Node.__or__, tests), graph.text("") if kind == "text" else graph.MISSING, node)
    return Value(node, kind, None, convention.categories, convention.has_local_times)


def _filled(value: Value, fill: Fill) -> Value:
    if not isinstance(level := fill.value, str):
        return value._replace(node=where(value.is_known, value.node, level))

    def find(labels: Sequence[str]) -> Node:
        return where(value.is_known, position_among(value, labels), [*labels, level].index(level))

    return Value(graph.ONE, "text", find)


def _combined(factors: Sequence[Described], index: Node | None, coefficients: Floats) -> Node:
    """`coefficients` has a row for each piece of the earlier factors, and a column for each product of these."""
    if not factors:
        return graph.lookup(index, coefficients[:, 0])
    first, n_earlier = factors[0], len(coefficients)
    by_column = coefficients.reshape(n_earlier, first.size, -1).swapaxes(0, 1).reshape(first.size, -1)
    multiples = (
        first.by_piece(by_column).reshape(first.n_pieces, len(first.values), n_earlier, -1).transpose(1, 2, 0, 3)
    )
    return graph.total(
        _combined(factors[1:], index, own.reshape(n_earlier * first.n_pieces, -1)) * value
        for own, value in zip(multiples, first.values, strict=True)
        if own.any()
    )
