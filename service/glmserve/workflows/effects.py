"""Average slopes, contrasts and predictions of a stored model."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Floats, Ints, mean
from glmserve.core.columns import Column
from glmserve.core.design.design import Need
from glmserve.core.effects.averages import Averager, Rows
from glmserve.core.effects.quantities import Quantity, inferences
from glmserve.core.effects.slopes import nudged
from glmserve.core.errors import Notice, RefusalError, counted, listing, notice, quote, suggestion
from glmserve.core.frame import Frame, columns_behind
from glmserve.core.inference.predicting import predicted
from glmserve.schemas.effects import Effect, Effects, EffectsRequest
from glmserve.schemas.stored import StoredModel
from glmserve.tables.table import Table
from glmserve.workflows.context import Context
from glmserve.workflows.hypotheses import without_errors
from glmserve.workflows.inputs import Inputs, Settings
from glmserve.workflows.replay import own_rows, training_rows
from glmserve.workflows.scoring import as_new_rows, design_rows, extrapolation, model_frame, variables_read
from glmserve.workflows.targets import amounts, offsets_of

_MOST_RESULTS, _MOST_TUKEY, _MOST_BALANCED = 20_000, 500, 1_000_000
# Each result carries a number for every weight and absorbed effect.
_MOST_ERRORS = 20_000_000
_NOT_ROBUST = "Its error comes from absorbed effects, which have no robust one. Make the factor a term of the model."


class _Found(NamedTuple):
    """A quantity for each output, for each group."""

    name: str
    level: str | None
    against: str | None
    quantities: list[list[Quantity]]


def effects(request: EffectsRequest, sent: Table | None, context: Context) -> Effects:
    model, notices = context.model(request.model_id), list[Notice]()
    if request.scale == "link":
        model.spec.require("link")
    if sent is None and request.dataset_id is None:
        if request.where is not None:
            raise RefusalError(
                "invalid_request", "`where` applies to rows that are sent. For the training rows use `by`."
            )
        training = training_rows(model, context, request.by)
        owns = [own_rows(training.frame, target) for target in training.targets]
        rows = {target.name: (frame, target.response.frequency) for frame, target in owns}
    else:
        rows = dict.fromkeys(model.fits, _sent_rows(model, request, context.table(request, sent), context, notices))
    results = {}
    for target, (frame, frequency) in progress.steps(rows.items()):
        n_vectors = 16 + 6 * len(model.fits[target].family.predictors) ** 2
        context.reserve(Need(for_rows=8 * n_vectors * frame.n_rows), f"Averaging {frame.n_rows:,} rows")
        results[target] = _Averages(request, model, target, frame, frequency, notices).results()
    notices += without_errors(model)
    return Effects(
        model_id=model.model_id, effects=results, warnings=[n for i, n in enumerate(notices) if n not in notices[:i]]
    )


def _sent_rows(
    model: StoredModel, request: EffectsRequest, table: Table, context: Context, notices: list[Notice]
) -> tuple[Frame, Floats | None]:
    """A column that `at` sets need not be sent."""
    table, reading = as_new_rows(model, request, table, context.limits, request.by)
    spec, limits = model.spec, context.limits
    needed = columns_behind([*variables_read(model.terms, True), *spec.offsets], model.columns, limits)
    counts = [spec.frequency] if spec.frequency in table.raw else []
    names = [name for name in needed if name in table.raw or name not in request.at]
    whole = table.typed(
        [*names, *table.columns_for([*request.by, *filter(None, counts)], reading, limits)], reading
    ).frame(reading, limits)
    frame = model_frame(
        model, whole, [*names, *(name for name in whole.columns if name in model.columns)], whole.columns
    )
    notices += table.notices
    for name in {*needed} - {*names}:
        first = Inputs(model, frame, limits).given(name, request.at[name][:1]).values
        frame = frame.with_column(name, first.take(np.zeros(frame.n_rows, np.intp)))
    frequency = amounts(frame, spec.frequency, "frequency") if counts else None
    return frame, None if frequency is None else np.nan_to_num(frequency)


def _spelled_as(request: EffectsRequest, inputs: list[str]) -> EffectsRequest:
    """A name in another letter case stands for an input."""
    spellings = {name.casefold(): name for name in inputs}

    def spelled(name: str) -> str:
        return name if name in inputs else spellings.get(name.casefold(), name)

    of, at = request.of and list(map(spelled, request.of)), {spelled(name): own for name, own in request.at.items()}
    return request.model_copy(update={"of": of, "at": at})


class _Averages:
    def __init__(
        self,
        request: EffectsRequest,
        model: StoredModel,
        target: str,
        frame: Frame,
        frequency: Floats | None,
        notices: list[Notice],
    ) -> None:
        self._request, self._model, self._fit, self._notices = request, model, model.fits[target], notices
        frame, weight = self._answerable(frame, np.ones(frame.n_rows) if frequency is None else frequency)
        self._inputs = inputs = Inputs(model, frame, frame.limits)
        known = list(dict.fromkeys([*inputs.uses, *inputs.of_offsets]))
        self._request = request = _spelled_as(request, known)
        for name in (*(request.of or ()), *request.at):
            if name not in known:
                raise RefusalError(
                    "invalid_request", f"{quote(name)} is not among the model's inputs. {suggestion(name, known)}"
                )
        self._at = {name: inputs.given(name, values) for name, values in request.at.items()}
        self._levels = {name: self._levels_of(name, frame) for name in request.of or inputs.of_terms}
        if not request.of:  # a number has no means but at given values, and a factor that is held has no contrasts
            is_means = request.type == "means"
            self._levels = {
                name: own for name, own in self._levels.items() if (own if is_means else not (own and name in self._at))
            }
        if request.over == "balanced":
            frame, weight = self._balanced(frame, weight, known)
        groups, self._groups = self._grouped(frame)
        totals = weight.sum() if groups is None else np.bincount(groups, weight)[groups]
        self._frame, self._averager = (
            frame,
            Averager(self._fit, model.terms, request.scale, weight / totals, groups, len(self._groups)),
        )

    def _answerable(self, frame: Frame, weight: Floats) -> tuple[Frame, Floats]:
        terms, spec = self._model.terms, self._model.spec
        rows = design_rows(terms, frame, spec.offsets, "null", is_typical=True)
        is_lost = rows.unusable | frame.missing(self._request.by) | (weight == 0)
        if terms.absorbs:
            is_lost |= predicted(self._fit, terms, rows.design, offsets_of(frame, spec), rows.unusable).not_estimable
        if is_lost.all():
            raise RefusalError(
                "invalid_data", "No row can be averaged: each has a gap, or a level that the fit did not see."
            )
        if not is_lost.any():
            return frame, weight
        message = (
            f"The averages leave out {counted(is_lost.sum(), 'row')} with a gap, or with a level that has no weight."
        )
        self._notices.append(notice("rows_not_scored", message, rows=frame.row_numbers(is_lost)))
        return frame.take(np.flatnonzero(~is_lost)), weight[~is_lost]

    def _levels_of(self, name: str, frame: Frame) -> Settings | None:
        """None where a slope is wanted. A number that is only ever 0 or 1 has no slope that means anything."""
        levels, request = self._inputs.levels(name), self._request
        if levels is None and name not in self._at and self._is_yes_or_no(name, frame):
            levels = self._inputs.given(name, [0, 1])
        if name in self._at and (request.type == "means" or (levels and request.of)):
            if request.type != "means" and len(self._at[name].labels) < 2:
                raise RefusalError("invalid_request", f"A contrast of {quote(name)} needs two of its values in `at`.")
            return self._at.pop(name)
        if levels is None and request.type == "means" and request.of is not None:
            raise RefusalError("invalid_request", f"{quote(name)} is a number, so give its values in `at`.")
        return levels

    def _is_yes_or_no(self, name: str, frame: Frame) -> bool:
        return self._model.ranges.get(name) == (0, 1) and not (frame.columns[name].numbers % 1 > 0).any()

    def _balanced(self, frame: Frame, weight: Floats, names: list[str]) -> tuple[Frame, Floats]:
        """One row for each combination of the factors' levels."""
        grid: dict[str, Column] = {}
        if computed := [own for own in self._request.by if own not in frame.columns]:
            raise RefusalError("invalid_request", f"With `balanced`, `by` takes columns, and not {quote(computed[0])}.")
        for name in dict.fromkeys([*names, *columns_behind(self._request.by, frame.columns, frame.limits)]):
            column, levels = frame[name], self._inputs.levels(name)
            if name not in names or name in self._request.by:
                grid[name] = column.take(np.unique(column.factor[0], return_index=True)[1])
            elif levels is not None:
                grid[name] = levels.values
            elif self._is_yes_or_no(name, frame):
                grid[name] = self._inputs.given(name, [0, 1]).values
            elif (bases := self._inputs.uses.get(name)) and all(own.has_levels for own in bases):  # month and weekday
                grid[name] = column.take(np.unique([own.read(frame)[0] for own in bases], return_index=True, axis=1)[1])
            else:
                known = ~column.missing
                grid[name] = Column(
                    column.type, np.array([mean(column.numbers[known], weight[known])]), convention=column.convention
                )
        if (n_rows := prod(map(len, grid.values()))) > _MOST_BALANCED:
            problem = f"The factors have {n_rows:,} combinations, over the limit of {_MOST_BALANCED:,} for `balanced`."
            raise RefusalError("too_large", f"{problem} Average over the `rows`.")
        return frame.of_grid(grid), np.ones(n_rows)

    def _grouped(self, frame: Frame) -> tuple[Ints | None, list[dict[str, str]]]:
        if not (by := self._request.by):
            return None, [{}]
        codes, labels = zip(*map(frame.groups, by), strict=True)
        cells, groups = np.unique(np.ravel_multi_index(codes, [len(own) for own in labels]), return_inverse=True)
        places = zip(*np.unravel_index(cells[: _MOST_RESULTS + 1], [len(own) for own in labels]), strict=True)
        return groups, [
            {name: own[place] for name, own, place in zip(by, labels, cell, strict=True)} for cell in places
        ]

    def _admit(self) -> None:
        request, sizes = self._request, [len(own.labels) if own else 1 for own in self._levels.values()]
        n_absorbed = sum(len(own.values) for own in self._fit.effects) * self._model.terms.absorbs
        each = [max(size * (size - 1) // 2, 1) for size in sizes] if request.contrast == "pairwise" else sizes
        count = max(sum(each), 1) * len(self._groups) * prod(len(own.labels) for own in self._at.values())
        n_errors = (len(self._fit.coefficients) + n_absorbed) * len(self._fit.family.predictors)
        if count > (
            most := min(_MOST_TUKEY if request.adjust == "tukey" else _MOST_RESULTS, _MOST_ERRORS // n_errors + 1)
        ):
            raise RefusalError("too_large", f"That asks for over {most:,} results. Name fewer in `of`, `at` or `by`.")

    def results(self) -> list[Effect]:
        self._admit()
        request, families = self._request, list[tuple[list[dict[str, Any]], list[Quantity]]]()
        outputs, told_apart_by = self._output_labels()
        for chosen in progress.steps(list(product(*(range(len(own.labels)) for own in self._at.values())))):
            frame, at = self._frame, {}
            for (name, settings), place in zip(self._at.items(), chosen, strict=True):
                frame, at[name] = self._set(frame, name, settings, place), settings.labels[place]
            self._averager.limits, rows = None, self._rows(frame)
            overall = (
                self._averager(rows)
                if self._fit.directions.size or request.measure == "ratio" or not self._levels
                else []
            )
            for column in progress.steps([*self._levels] or [None]):
                found = (
                    list(self._of(column, frame, rows, overall)) if column else [_Found("average", None, None, overall)]
                )
                for (group, by), (output, label) in product(enumerate(self._groups), enumerate(outputs)):
                    ending = "".join(f" | {name}={value}" for name, value in (*at.items(), *by.items()))
                    about = {"input": column, "at": at, "by": by} | ({told_apart_by: label} if told_apart_by else {})
                    subjects = [
                        {"name": own.name + ending, "level": own.level, "against": own.against, **about}
                        for own in found
                    ]
                    families.append((subjects, [self._if_robust(own.quantities[output][group]) for own in found]))
        if request.adjust != "tukey":
            families = [
                ([own for subjects, _ in families for own in subjects], [own for _, each in families for own in each])
            ]
        return [
            cast(Effect, {**subject, **numbers})
            for subjects, each in families
            if each
            for n_means in [round((1 + np.sqrt(1 + 8 * len(each))) / 2)]
            for subject, numbers in zip(
                subjects, inferences(each, self._fit, request.level, request.adjust, n_means), strict=True
            )
        ]

    def _if_robust(self, quantity: Quantity) -> Quantity:
        """Under a robust covariance, an error is withheld if over a twentieth of its variance is absorbed effects'."""
        if not self._model.terms.absorbs or self._fit.robust_root is None:
            return quantity
        squares = quantity.errors**2
        if squares[self._fit.robust_root.shape[1] :].sum() > squares.sum() / 20:
            return replace(quantity, errors=quantity.errors * np.nan, note=_NOT_ROBUST)
        return quantity

    def _output_labels(self) -> tuple[list[Any], str | None]:
        family = self._fit.family
        if self._request.scale == "link" or "mean" in family.abilities:
            return [None], None
        return (
            (list(self._fit.labels or ()), "class")
            if family.has_classes
            else ([own.label for own in family.predictors], "quantile")
        )

    def _set(self, frame: Frame, name: str, settings: Settings, place: int) -> Frame:
        return frame.with_column(name, settings.values.take(np.array([place])).take(np.zeros(frame.n_rows, np.intp)))

    def _rows(self, frame: Frame) -> Rows:
        rows = design_rows(self._model.terms, frame, self._model.spec.offsets, "null", is_typical=True)
        if rows.unusable.any():
            names = listing(rows.notices[-1].get("columns", []))
            raise RefusalError(
                "invalid_request", f"The values in `at` give {names} a gap, or a level that the fit did not hold."
            )
        self._notices += [
            notice(own["code"], own["message"]) for own in extrapolation(self._model, frame, rows.unusable)[:1]
        ]
        return Rows(rows.design, offsets_of(frame, self._model.spec))

    def _of(self, name: str, frame: Frame, rows: Rows, overall: list[list[Quantity]]) -> Iterator[_Found]:
        request, settings = self._request, self._levels[name]
        if settings is None:
            slopes = self._slopes(name, frame, rows)
            yield _Found(
                name, None, None, _each(Quantity.per, slopes, overall) if request.measure == "ratio" else slopes
            )
            return
        labels = settings.labels
        means = [self._averager(self._rows(self._set(frame, name, settings, place))) for place in range(len(labels))]
        if request.type == "means":
            yield from (_Found(f"{name}[{label}]", label, None, own) for label, own in zip(labels, means, strict=True))
            return
        means, sign = ([_each(Quantity.log, own) for own in means], "/") if request.measure == "ratio" else (means, "-")
        against = [(settings.reference, place) for place in range(len(labels)) if place != settings.reference]
        for first, later in combinations(range(len(labels)), 2) if request.contrast == "pairwise" else against:
            title = f"{name}[{labels[later]}] {sign} {name}[{labels[first]}]"
            is_number = name not in self._request.at and not any(
                own.has_levels for own in self._inputs.uses.get(name, ())
            )
            title = name if is_number and labels == ["0", "1"] else title
            yield _Found(title, labels[later], labels[first], _each(Quantity.__sub__, means[later], means[first]))

    def _slopes(self, name: str, frame: Frame, rows: Rows) -> list[list[Quantity]]:
        spec, terms = self._model.spec, self._model.terms
        moved = nudged(
            terms,
            frame,
            rows,
            name,
            lambda own: offsets_of(own, spec),
            name in self._inputs.of_offsets,
            self._model.ranges,
        )
        if isinstance(moved, str):
            return _each(lambda own: Quantity(np.nan, own.errors * np.nan, moved), self._averager(rows))
        below, above, distance = moved
        return _each(Quantity.__sub__, self._averager(above, 1 / distance), self._averager(below, 1 / distance))


def _each(function: Any, *tables: list[list[Quantity]]) -> list[list[Quantity]]:
    return [list(map(function, *rows)) for rows in zip(*tables, strict=True)]
