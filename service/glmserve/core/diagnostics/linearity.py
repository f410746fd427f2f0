"""Whether the mean has the right shape: in each input (linearity), and as a whole (link)."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.bases.base import Part
from glmserve.core.bases.factors import CategoricalSpec, Factor
from glmserve.core.bases.linear import ExpressionSpec, LinearSpec
from glmserve.core.bases.polynomial import PolynomialSpec
from glmserve.core.bases.smooth import SmoothSpec
from glmserve.core.bases.splines import BsplineSpec, HatSpec, NaturalSplineSpec
from glmserve.core.design.design import Design
from glmserve.core.design.layout import Layout
from glmserve.core.design.term import Component, Term
from glmserve.core.design.terms import Plan
from glmserve.core.diagnostics.auxiliary import NO_GAIN, PRACTICAL_MISFIT, Additions, Gain, standardized_powers
from glmserve.core.diagnostics.changes import basis_of
from glmserve.core.diagnostics.check import Finding, Test, Verdict, judge, p_of
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import RefusalError, quote
from glmserve.core.families.links import LINKS
from glmserve.core.families.registry import make_family
from glmserve.core.inference.objectives import objective_of
from glmserve.core.solvers.iteration import CompleteSeparationError, iterate
from glmserve.core.solvers.objective import NoMaximumError

_MOST_SPLINED_INPUTS, _MOST_INPUTS, _MOST_CROSSED = 8, 300, 6
_CURVES = (LinearSpec, ExpressionSpec, PolynomialSpec, BsplineSpec, NaturalSplineSpec, HatSpec, SmoothSpec)


class MeanTrials:
    """Tries additions to the model on the sample: a more flexible curve in each input, and powers of η."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.frame = subject, subject.frame.take(subject.sample.rows)
        sizes: dict[str, int] = {}
        for basis in subject.terms.design_bases:
            for name in () if isinstance(basis, Factor) else basis.inputs:
                sizes[name] = sizes.get(name, 0) + (basis.size if len(basis.inputs) == 1 else 1)
        curved = [name for name in list(sizes)[:_MOST_INPUTS] if _takes_three_values(self.frame.numbers(name))]
        self.trials: list[list[Part]] = [
            [spec] for name in curved for spec in self._curves(name, sizes[name], len(curved) <= _MOST_SPLINED_INPUTS)
        ]
        self.additions, self.gains = self._tried(self.trials)

    def _curves(self, name: str, size: int, few: bool) -> list[Part]:
        if size == 1 and not few:
            return [PolynomialSpec(type="polynomial", inputs=[name], degree=3)]
        choices = [size + 2, size + 7] if size < 4 else [size + size // 2 + 2]
        fitting = [df for df in choices if df == choices[0] or 8 * df < self.frame.n_rows]
        return [NaturalSplineSpec(type="natural_spline", inputs=[name], df=df) for df in fitting]

    def _tried(self, trials: Sequence[Sequence[Part]]) -> tuple[Additions, list[Gain]]:
        """One Gram matrix holds the model's terms and every trial."""
        own, sample = self.subject.terms, self.subject.sample
        bases, terms, inputs = list(own.layout.bases), list(own.terms), list(sample.design.inputs)
        for number, parts in enumerate(trials):
            components = []
            for basis in (part.learn(self.frame, None) for part in parts):
                components.append(Component(basis=len(bases), name="", reduced=False, form="centred"))
                bases.append(basis)
                inputs.append(basis.read(self.frame))
            terms.append(Term(name=f"\0{number}", components=components, spec=None))
        layout = Layout(bases, terms)
        additions = Additions.of_design(self.subject, Design(layout, inputs, self.frame.n_rows))
        return additions, [additions.gain(layout.functions[term.name]) for term in terms[len(own.terms) :]]

    @cached_property
    def powers(self) -> Gain:
        residuals = self.subject.sample.residuals
        offset = residuals.response.offset
        columns = standardized_powers(residuals.eta if offset is None else residuals.eta - offset)
        additions = self.additions.with_columns(columns)
        # Most wrong links bend one way, which the square alone finds best. A wrong tail coefficient needs the cube.
        return min(
            additions.gain(slice(-2, -1)), additions.gain(slice(-2, None)), key=lambda gain: (gain.p_value, -gain.df)
        )

    def linearity(self, tests: dict[str, Test]) -> Finding:
        best = min(range(len(self.gains)), key=lambda i: (self.gains[i].p_value, -self.gains[i].effect), default=None)
        gain = NO_GAIN if best is None else self.gains[best]
        verdict = judge(gain.p_value * len(self.gains), gain.effect, PRACTICAL_MISFIT)
        tests = tests | {"curvature": _adjusted(gain, len(self.gains))}
        if self.subject.terms.constant is None:
            level = self.additions.with_columns(np.ones((1, self.frame.n_rows))).gain(slice(-1, None))
            if (own := judge(level.p_value, level.effect, PRACTICAL_MISFIT)) != "ok":
                message = (
                    f"The data does not pass through the origin, as a model with no intercept must ({_share(level)})."
                )
                return Finding(own, message, level.effect, tests, "Add an intercept.", {"intercept": True})
        if verdict != "ok" and best is not None:
            return self._curved(verdict, self.trials[best][0].variables[0], gain, tests)
        if (verdict := judge(self.powers.p_value, self.powers.effect, PRACTICAL_MISFIT)) != "ok":
            crossed = self._crossed(verdict, tests)
            if crossed is not None:
                return crossed
            if "reset" in tests:
                message = (
                    f"The residuals bend with the fitted values ({_share(self.powers)}), though in no single input."
                )
                return Finding(
                    verdict, message, self.powers.effect, tests, "See the `link` check, or add interactions."
                )
        if gain.df == 0 and self.powers.df == 0:
            return Finding("not_applicable", "The model has no numeric input that could be curved.", None, tests)
        return Finding("ok", "No input shows a curve that the model misses and that would matter.", gain.effect, tests)

    def _curved(self, verdict: Verdict, name: str, gain: Gain, tests: dict[str, Test]) -> Finding:
        least = sum(basis.size for basis in self.subject.terms.design_bases if basis.inputs == [name])
        sizes = [
            least + extra for extra in (2, 4, 7, 11, 17, 27) if extra == 2 or 5 * (least + extra) < self.frame.n_rows
        ]
        trials = [[NaturalSplineSpec(type="natural_spline", inputs=[name], df=size)] for size in sizes]
        gains = self._tried(trials)[1]
        # Each gain is measured against noise that still holds the misfit, so take out the most that any explains.
        noise = max(1 - max(g.chi_squared for g in gains) / self.additions.df_residual, 1e-3)
        (curve,), _ = max(zip(trials, gains, strict=True), key=lambda t: t[1].chi_squared / noise - 3 * t[1].df)
        proposal: Part = curve
        remedy = f"Give {quote(name)} a natural spline of {curve.df} degrees of freedom."
        if self.subject.method.penalty is None and self.subject.method.solver.type in ("auto", "direct"):
            proposal = SmoothSpec(type="smooth", inputs=[name], size=max(10, (curve.df or 0) * 3 // 2))
            remedy = f"Give {quote(name)} a `smooth` of size {proposal.size}, which chooses its own flexibility."
        return Finding(
            verdict,
            f"The effect of {quote(name)} is curved in a way that the model misses ({_share(gain)}).",
            gain.effect,
            tests,
            remedy,
            {"basis": basis_of(_with_curve(self.subject.plans, proposal))},
        )

    def _crossed(self, verdict: Verdict, tests: dict[str, Test]) -> Finding | None:
        plans = self.subject.plans
        simple = [
            plan.parts[0] for plan in plans if len(plan.parts) == 1 and plan.parts[0].count_functions(self.frame) <= 8
        ]
        simple = [part for part in simple if isinstance(part, LinearSpec | ExpressionSpec | CategoricalSpec)]
        pairs = list(combinations(simple[:_MOST_CROSSED], 2))
        if not pairs:
            return None
        pair, gain = max(zip(pairs, self._tried(pairs)[1], strict=True), key=lambda tried: tried[1].effect)
        if (
            gain.chi_squared - gain.df < self.powers.chi_squared - self.powers.df - 1e-6
        ):  # another link explains it at least as well
            return None
        names = " and ".join(quote(part.name or part.usual_name) for part in pair)
        message = f"The effects of {names} depend on each other ({_share(gain)})."
        change = {"basis": basis_of([*plans, Plan("", list(pair), len(plans))])}
        return Finding(verdict, message, gain.effect, tests, f"Add the interaction of {names}.", change)

    def link(self, linearity: Finding) -> Finding:
        gain, name = self.powers, self.subject.fit.link
        if len(self.subject.family.links) == 1:
            return Finding("not_applicable", "This model has no other link.")
        if gain.df == 0:
            return Finding("not_applicable", "This model would give the same fitted values under any link.")
        verdict, tests = judge(gain.p_value, gain.effect, PRACTICAL_MISFIT), {"pregibon": gain.test}
        if verdict == "ok":
            return Finding("ok", f"The {name} link suits the data.", gain.effect, tests)
        message = f"The mean does not follow the {name} link ({_share(gain)})."
        if better := self._better_link(gain):
            return Finding(verdict, message, gain.effect, tests, f"Use the {better} link.", {"link": better})
        if linearity.change is not None:
            return Finding("caution", message, gain.effect, tests, "Mend `linearity` first, which may be the cause.")
        return Finding(verdict, message, gain.effect, tests, "No other link does better. Add curves or interactions.")

    def _better_link(self, gain: Gain) -> str | None:
        subject, sample = self.subject, self.subject.sample
        if subject.response.offset is not None:  # an offset means something else under another link
            return None
        needed = gain.chi_squared * subject.dispersion
        design, deviances = subject.whole_design.take(sample.rows) if subject.terms.parts else sample.design, {}
        for name in subject.family.links:
            if LINKS[name].means[1] == 1 and subject.family.means[1] != 1:
                continue
            try:
                family = make_family(
                    subject.fit.family_name, name, subject.fit.nuisance, subject.fit.variant, subject.fit.labels
                )
                objective = objective_of(subject.terms, design, sample.residuals.response, family)
                _, solution = iterate(objective, subject.terms.constant)
            except (RefusalError, CompleteSeparationError, NoMaximumError):
                continue
            if not solution.on_boundary:
                deviances[name] = solution.deviance
        best = min(deviances, key=deviances.__getitem__, default=subject.fit.link)
        return best if deviances.get(subject.fit.link, 0) - deviances.get(best, 0) > needed / 4 else None


def _takes_three_values(values: Floats) -> bool:
    return bool(((values > values.min()) & (values < values.max())).any())


def _adjusted(gain: Gain, n_tried: int) -> Test:
    return gain.test if gain.df == 0 else {**gain.test, "p_value": min(p_of(gain.test) * n_tried, 1.0)}


def _share(gain: Gain) -> str:
    return f"a misfit of {np.sqrt(gain.effect):.0%} of the noise"


def _with_curve(plans: list[Plan], curve: Part) -> list[Plan]:
    """Put the curve in place of the input's simpler ones, in interactions too, or else add it."""

    def is_simpler(part: Part) -> bool:
        return isinstance(part, _CURVES) and part.variables == curve.variables

    def replaced(part: Part) -> Part:
        if isinstance(part, SmoothSpec) and isinstance(curve, SmoothSpec):  # it keeps its period or shape
            return part.model_copy(update={"size": curve.size})
        return curve

    changed = {}
    for plan in plans:
        parts = list(
            {repr(new): new for new in (replaced(part) if is_simpler(part) else part for part in plan.parts)}.values()
        )
        changed[repr(parts)] = plan if parts == plan.parts else Plan("", parts, plan.spec)
    was_there = any(is_simpler(part) for plan in plans for part in plan.parts)
    return [*changed.values(), *([] if was_there else [Plan("", [curve], len(plans))])]
