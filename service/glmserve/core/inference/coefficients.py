"""The coefficient table, in the functions that the user asked for."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, NotRequired, cast

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from glmserve.core.arrays import EPSILON, Bools, Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import INTERCEPT
from glmserve.core.errors import Notice, RefusalError, counted, listing, notice
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN, Traits
from glmserve.core.inference.fit import Fit
from glmserve.core.levels import Level
from glmserve.core.solvers.predictors import Member, Predictors
from glmserve.core.solvers.refinement import can_refine, refine
from glmserve.core.solvers.solution import Solution

# Written as a call, since `class` is a keyword. It or `quantile` tells apart the mean's predictors, if it has several.
Coefficient = TypedDict(
    "Coefficient",
    {
        "name": str,
        "term": str,
        "level": str | None,
        "class": NotRequired[Level],
        "quantile": NotRequired[float],
        "estimate": float | None,
        "std_error": float | None,
        "df": NotRequired[Annotated[float | None, Field(description="Satterthwaite's, beside random effects.")]],
        "statistic": float | None,
        "p_value": float | None,
        "lower": float | None,
        "upper": float | None,
        "status": Annotated[
            str, Field(description="`ok`; `fixed`, with no error; or `aliased` or `separated`, with no numbers.")
        ],
    },
)


def label_of(member: Member, family: Traits) -> dict[str, Any]:
    """The field that names a predictor among the mean's several."""
    return {family.told_apart_by: member.label} if family.told_apart_by and member.part == MEAN else {}


def _without_cancellation(values: Floats, bound: Floats) -> Floats:
    return np.where(np.abs(values) > 1e-7 * bound, values, 0.0)


class Report:
    """Maps conditioned coefficients to reported ones, in which every aliased function has coefficient 0."""

    def __init__(self, predictors: Predictors, solution: Solution) -> None:
        self.predictors, self.solution, self.aliased = predictors, solution, solution.aliasing.aliased
        self.reporting, self.functions = predictors.reporting, predictors.functions
        # Column j is a combination of reported functions that is zero in every row, with 1 for aliased[j].
        self.relations = np.empty((len(solution.coefficients), 0))
        if len(self.aliased):
            raw = _without_cancellation(*self._mapped(solution.aliasing.vectors))
            try:
                unmix = np.linalg.inv(raw[self.aliased])
            except np.linalg.LinAlgError:
                raise RefusalError(
                    "invalid_data", "The weights of the raw powers underflow. Rescale the inputs."
                ) from None
            self.relations = _without_cancellation(raw @ unmix, np.abs(raw) @ np.abs(unmix))
        self.separated: Bools = np.zeros(len(solution.coefficients), bool)
        if solution.separation is not None:
            self.separated = self.involved(solution.separation.null.vectors)

    @cached_property
    def fixed(self) -> Bools:
        """The reported coefficients that the constraints alone settle."""
        if self.solution.binding is None:
            return np.zeros(len(self.separated), bool)
        rows = self.solution.binding[0]
        return np.asarray(np.einsum("ij,ji->i", np.linalg.pinv(rows), rows) > 1 - 1e-9)

    def _mapped(self, coefficients: Floats) -> tuple[Floats, Floats]:
        return self.reporting @ coefficients, abs(self.reporting) @ np.abs(coefficients)

    def raw(self, coefficients: Floats) -> Floats:
        result: Floats = self.reporting @ coefficients
        return result - self.relations @ result[self.aliased] if len(self.aliased) else result

    def involved(self, vectors: Floats) -> Bools:
        """The reported functions that any of these conditioned vectors uses."""
        _, bound = self._mapped(vectors)
        bound += np.abs(self.relations) @ bound[self.aliased]
        used: Bools = np.count_nonzero(_without_cancellation(self.raw(vectors), bound), axis=1) > 0
        used[self.aliased] = False
        return used

    def estimates(self, design: Design, response: Response) -> Floats:
        solution = self.solution
        estimates = self.raw(solution.coefficients)
        if solution.binding is not None:
            rows, values = solution.binding
            estimates += np.linalg.pinv(rows) @ (values - rows @ estimates)
            return np.where(self.fixed, np.round(np.linalg.pinv(rows) @ values, 14) + 0.0, estimates)
        if solution.zeros is not None:
            estimates[solution.zeros] = 0
        if (solution.tuning.edf is not None or solution.contributions is not None) or not (
            is_least_squares(solution.family) and can_refine(design) and solution.cholesky.root.size
        ):
            return estimates
        size = np.abs(solution.coefficients).max() + np.sqrt(solution.deviance / response.total_weight)
        rounding = EPSILON * size * np.sqrt(solution.cholesky.worst_inflation) * abs(self.reporting).sum(axis=1)
        rounding[self.aliased] = 0
        if (rounding <= 3e-12 * np.abs(estimates)).all():
            return estimates
        root = self.raw(solution.cholesky.root)
        return refine(design, response, estimates, lambda score: root @ (root.T @ score))

    def _errors(self, root: Floats) -> Floats:
        root = self.raw(root)
        unit = np.abs(root).max(axis=1, initial=1e-300)  # keeps the squares of extreme units in range
        return np.asarray(unit * np.linalg.norm(root / unit[:, None], axis=1))

    def coefficients(self, fit: Fit, level: float, ends: Floats | None) -> list[Coefficient]:
        """`ends` take the place of Wald's intervals."""
        estimates, errors = fit.estimates, np.full(len(fit.estimates), np.nan)
        if fit.has_errors:
            errors = self._errors(fit.covariance_root)
            if fit.robust_root is not None:  # a sandwich can collapse to rounding
                errors[errors < 1e-6 * self._errors(fit.root) * np.sqrt(fit.scale)] = np.nan
        errors[self.fixed] = np.nan
        # A shrunken coefficient's distance from 0 is no test. Its term has one in the diagnostics.
        statistics = np.where((errors > 0) & (fit.smoothing is None or fit.smoothing == 0), estimates / errors, np.nan)
        df = None if fit.df_slopes is None else fit.degrees(self.raw(fit.root))
        reach = fit.critical_value(level, df) * errors
        ends = np.array([estimates - reach, estimates + reach]) if ends is None else ends
        table = np.array([estimates, errors, statistics, fit.p_values(statistics, df), *ends])
        status = np.where(self.separated, "separated", "ok").astype(object)
        status[self.aliased] = "aliased"
        cells = np.where(np.isfinite(table) & (status == "ok"), table, np.array(None)).tolist()
        status[self.fixed & (status == "ok")] = "fixed"
        rows: list[Coefficient] = [
            {
                "name": name,
                "term": term,
                "level": label,
                "estimate": w,
                "std_error": error,
                "statistic": z,
                "p_value": p,
                "lower": lower,
                "upper": upper,
                "status": state,
            }
            for (name, term, label), w, error, z, p, lower, upper, state in zip(
                self.functions, *cells, status, strict=True
            )
        ]
        for row, own in zip(rows, () if df is None else df.tolist(), strict=False):
            row["df"] = None if row["std_error"] is None else own
        for member in self.predictors.members:
            for row in rows[member.span] if (label := label_of(member, fit.family)) else ():
                cast(dict[str, Any], row).update(label)
        return rows

    def aliasing_notice(self) -> Notice:
        names = self.predictors.titles
        columns, spelled = [names[index] for index in self.aliased], []
        if self.predictors.terms.absorbs:
            message = (
                f"{listing(columns)} cannot be told apart from the absorbed effects and the earlier functions, as when "
                "an input is constant within each level, and got no weight. Rows that break that cannot be predicted."
            )
            return notice("aliased_columns", message, columns=columns)
        for index, relation in zip(self.aliased[:10], self.relations.T, strict=False):
            others = [other for other in np.flatnonzero(relation) if other != index]
            addends = [f"{-relation[other]:.6g}·{names[other]}" for other in others[:8]] + ["…"] * (len(others) > 8)
            spelled.append(f"{names[index]} = {' + '.join(addends).replace('+ -', '- ') or 0}")
        more = f"; and {len(self.aliased) - 10:,} more" if len(self.aliased) > 10 else ""
        return notice(
            "aliased_columns",
            f"{counted(len(self.aliased), 'function')} cannot be told apart from earlier ones in these rows, and "
            f"got no weight: {'; '.join(spelled)}{more}. Rows that break such a relation cannot be predicted."
            + self._about_stand_ins(),
            columns=columns,
        )

    def _about_stand_ins(self) -> str:
        """When a level is aliased in place of an earlier input, that input's weight is only a gap between levels."""
        is_level = np.array([function.level is not None for function in self.functions])
        is_input = ~is_level & [function.term != INTERCEPT for function in self.functions]
        places = np.flatnonzero(is_input & self.relations[:, is_level[self.aliased]].any(axis=1))
        if not len(places):
            return ""
        return (
            f" The weight and p-value of {listing([self.predictors.titles[place] for place in places])} mean nothing: "
            "the factor's levels explain it fully, so it only stands in for the aliased level. Drop it, or make the "
            "factor a random effect."
        )

    def separated_names(self, members: Sequence[Member]) -> list[str]:
        titles = self.predictors.titles
        places = (m.span.start + place for m in members for place in np.flatnonzero(self.separated[m.span]))
        return list(dict.fromkeys(titles[place] for place in places))

    def separation_message(self, members: Sequence[Member], n_rows: int) -> str:
        names, terms, separated = self.separated_names(members), members[0].terms, self.separated[members[0].span]
        penalty = "a Firth or ridge" if "firth" in self.solution.family.abilities else "a ridge"
        remedy = "or drop the term." if terms.groupings else f"drop the term, or use {penalty} `penalty`."
        rows, cause = counted(n_rows, "row"), "they fit {} perfectly, as when a level has only zeros"
        if self.solution.family.has_classes:
            cause = "they rule out some class in {}, as when a level never takes it"
        message = (
            f"The weights of {listing(names)} are infinite: {cause.format(rows)}. The other weights and the "
            "predictions are their limits. "
            f"Merge rare levels, {remedy}"
        )
        for term in terms.terms:
            span = terms.layout.functions[term.name]
            whole = len(term.components) == 1 and term.components[0].reduced and separated[span].all()
            if whole and span.stop > span.start and separated[0] and terms.functions[span.start].level is not None:
                message += (
                    f" The reference level of '{term.name}' is a cause: another `reference` keeps the rest finite."
                )
        return message
