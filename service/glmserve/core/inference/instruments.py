"""Two-stage least squares."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

from glmserve.core import spill
from glmserve.core.arrays import Bools, Floats, Ints, total
from glmserve.core.design.columns import design_of_columns
from glmserve.core.design.design import Design
from glmserve.core.design.group_plans import with_groupings
from glmserve.core.design.terms import Size, Terms, learn_terms, plan_terms
from glmserve.core.errors import RefusalError, listing, quote, suggestion
from glmserve.core.families.response import Response
from glmserve.core.frame import Frame
from glmserve.core.inference.covariance import sandwich
from glmserve.core.inference.method import Instruments, Method, Target
from glmserve.core.inference.statistics import finite
from glmserve.core.solvers.factorisation import Cholesky, by_cholesky
from glmserve.core.solvers.rank import NullSpace, null_space_of_gram
from glmserve.core.solvers.solution import Contributions, FirstStage, Solution

LeastSquares = Callable[[Terms, Design, Target], Solution]

# The instruments must move at least this share of an instrumented function's norm.
_LEAST_MOVED = 1e-7
_MOST_FUNCTIONS = 2000


def two_stages(
    terms: Terms, design: Design, frame: Frame, target: Target, method: Method, least_squares: LeastSquares
) -> Solution:
    """The plain fit finds what is aliased, and takes out any absorbed effects. It is then moved to the right place."""
    assert method.instruments is not None
    is_instrumented, plain = _instrumented(terms, method.instruments), least_squares(terms, design, target)
    response = target.response if plain.groups is None else plain.groups.kept(target.response)
    kept, columns = np.flatnonzero(plain.cholesky.root.any(axis=1)), _columns(plain, design)
    given, explained = kept[~is_instrumented[kept]], kept[is_instrumented[kept]]
    excluded = _excluded(terms, frame, target, method.instruments, least_squares)
    stage = _FirstStage(np.vstack([columns[given], excluded]), len(given), response)

    fitted = columns.copy()
    shares = stage.shares(columns[explained])
    fitted[explained] = shares.T @ stage.columns
    fitted_terms, fitted_design = design_of_columns(fitted)
    gram, norms = fitted_design.gram(response.weight), np.sqrt(np.square(columns) @ _weights(response))
    lost = null_space_of_gram(gram, response.total_weight, np.append(given, explained), _LEAST_MOVED * norms).aliased
    if len(lost) or not len(explained) or (cholesky := by_cholesky(gram, kept)) is None:
        raise _not_identified(method.instruments, len(explained), stage.n_excluded)

    given_offset = (response if plain.groups is None else plain.groups.conditional(target.response)).offset
    residuals = response.y - design.times(plain.coefficients, given_offset)
    step = cholesky.solve(fitted_design.sums(residuals * _weights(response))[:, 0])
    residuals -= step @ columns
    scores, deviance = (
        residuals * (1 if response.prior is None else response.prior),
        total(residuals**2, response.weight),
    )
    groups = plain.groups
    if groups is not None:
        effects = [own.model_copy(update={"values": own.values - own.loadings @ step}) for own in groups.effects]
        groups = replace(groups, effects=effects, eta=groups.eta + step @ columns - design.times(step))
    solution = replace(
        plain,
        coefficients=plain.coefficients + step,
        cholesky=cholesky,
        deviance=deviance,
        pearson=deviance,
        information=None,
        groups=groups,
        contributions=lambda: Contributions(fitted_terms, fitted_design, scores[None]),
        first_stage=[],
    )
    gaps = columns[explained] - fitted[explained]
    statistics = [
        stage.statistic(own, gap, solution, terms, design, frame, method)
        for own, gap in zip(shares.T, gaps, strict=True)
    ]
    return replace(
        solution,
        first_stage=[
            FirstStage(name=terms.functions[place].name, statistic=finite(own))
            for place, own in zip(explained, statistics, strict=True)
        ],
        weakest_stage=stage.weakest(shares, gaps, solution)
        if len(explained) > 1 or np.isnan(statistics[0])
        else np.inf,
    )


def _weights(response: Response) -> Floats:
    return np.ones(len(response.y)) if response.weight is None else response.weight


def _instrumented(terms: Terms, instruments: Instruments) -> Bools:
    result, spans = np.zeros(terms.layout.n_functions, bool), terms.layout.functions
    for name in instruments.of:
        if name not in spans:
            problem = f"`instruments.of` names {quote(name)}, which is no term of the model."
            raise RefusalError("invalid_request", f"{problem} {suggestion(name, [*spans])}")
        result[spans[name]] = True
    inputs = {
        term.name: {name for part in term.components for name in terms.bases[part.basis].inputs} for term in terms.terms
    }
    for name, other in product(instruments.of, inputs.keys() - {*instruments.of}):
        if inputs[name] and inputs[name] <= inputs[other]:
            problem = f"{quote(other)} holds the instrumented {quote(name)}, so it needs instruments too"
            raise RefusalError("invalid_request", f"{problem}, as in y ~ x | w + x:w ~ z + x:z.")
    return result


def _columns(solution: Solution, design: Design) -> Floats:
    """The functions by rows, less what any absorbed effects explain of them."""
    spill.make_room(32 * design.n_rows * design.layout.n_functions, "Two-stage least squares")
    return (design if solution.contributions is None else solution.contributions().design).dense()


def _excluded(
    terms: Terms, frame: Frame, target: Target, instruments: Instruments, least_squares: LeastSquares
) -> Floats:
    plans, frequency = plan_terms(instruments.basis, frame.limits), target.response.frequency
    if any(part.is_penalised for plan in plans for part in plan.parts):
        raise RefusalError("invalid_request", "An instrument cannot be a smooth or a random effect. Use a spline.")

    def admit(size: Size) -> None:
        if size.n_functions > _MOST_FUNCTIONS:
            raise RefusalError("too_large", f"The instruments have over {_MOST_FUNCTIONS:,} functions.")

    own = learn_terms(plans, frame, frequency, terms.has_intercept, admit)
    own = with_groupings(own, [], [grouping.name for grouping in terms.groupings], frame, frequency)
    solution = least_squares(own, design := Design.of(own.layout, frame), target)
    return np.asarray(_columns(solution, design)[solution.cholesky.root.any(axis=1)])


def _not_identified(instruments: Instruments, n_needed: int, n_found: int) -> RefusalError:
    problem = "The instruments do not move each of them in a way of its own, beyond what the other terms do."
    if not n_needed:
        problem = "They follow exactly from the other terms or the absorbed effects."
    elif n_found < n_needed:
        problem = (
            f"They need at least {n_needed} instrument(s) that the other terms do not explain, and have {n_found}."
        )
    return RefusalError("invalid_data", f"The weights of {listing(instruments.of)} cannot be found. {problem}")


class _FirstStage:
    """Least squares on the model's own instruments, which come first, and the excluded ones."""

    def __init__(self, columns: Floats, n_given: int, response: Response) -> None:
        self.columns, self._response = columns, response
        self._terms, self._design = design_of_columns(columns if len(columns) else np.zeros((1, columns.shape[1])))
        gram = self._design.gram(response.weight)
        self._null: NullSpace = null_space_of_gram(gram, response.total_weight, every := np.arange(len(columns)))
        kept = np.setdiff1d(every, self._null.aliased)
        self._cholesky = by_cholesky(gram, kept) or Cholesky(np.empty((len(gram), 0)), np.zeros(len(gram)))
        self._excluded: Ints = kept[kept >= n_given]
        self.n_excluded = len(self._excluded)

    def shares(self, functions: Floats) -> Floats:
        if not (len(functions) and len(self.columns)):
            return np.zeros((len(self.columns), len(functions)))
        return self._cholesky.solve(self._design.sums(*(functions * _weights(self._response))))

    def _df(self, second: Solution) -> float:
        rank: int = self._cholesky.root.shape[1]
        return self._response.n_rows - rank - (second.groups.n_absorbed + 1 if second.groups else 0)

    def statistic(
        self, shares: Floats, gaps: Floats, second: Solution, terms: Terms, design: Design, frame: Frame, method: Method
    ) -> float:
        """Wald's, over its degrees of freedom, under the fit's own covariance."""
        response, squares = self._response, total(gaps**2, self._response.weight)
        scores = gaps * (1 if response.prior is None else response.prior)
        # With absorbed effects a solution also counts an intercept, which these columns lack.
        first = replace(
            second,
            coefficients=np.append(shares, [0.0] * (second.groups is not None)),
            cholesky=self._cholesky,
            pearson=squares,
            aliasing=self._null,
            contributions=lambda: Contributions(self._terms, self._design, scores[None]),
        )
        robust = sandwich(method.covariance, terms, design, response, first, frame)
        root = (self._cholesky.root * np.sqrt(squares / self._df(second)) if robust is None else robust.root)[
            self._excluded
        ]
        if not np.isfinite(root).all() or np.linalg.matrix_rank(root) < len(root):
            return np.nan
        return float(np.sum(np.linalg.lstsq(root, shares[self._excluded])[0] ** 2)) / self.n_excluded

    def weakest(self, shares: Floats, gaps: Floats, second: Solution) -> float:
        """Cragg and Donald's statistic."""
        moved = np.linalg.lstsq(self._cholesky.root[self._excluded], shares[self._excluded])[0]
        noise = gaps * _weights(self._response) @ gaps.T / self._df(second)
        return float(1 / np.linalg.eigvals(np.linalg.solve(moved.T @ moved, noise)).real.max()) / self.n_excluded
