"""The whole model as JSON, and back. Nothing in a file is trusted: the kernels do not check their bounds."""

from math import prod
from typing import Any

import numpy as np
import orjson
from pydantic import TypeAdapter, ValidationError

from glmserve.core.arrays import Floats
from glmserve.core.bases.base import Band, require
from glmserve.core.bases.linear import Linear
from glmserve.core.bases.registry import MOST_PARTS
from glmserve.core.columns import Column
from glmserve.core.design.design import Design
from glmserve.core.design.group_plans import MOST_FUNCTIONS
from glmserve.core.design.layout import stored_size
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError, quote
from glmserve.core.expressions.summaries import summarises
from glmserve.core.expressions.syntax import parse
from glmserve.core.families.registry import make_family
from glmserve.core.families.traits import MEAN, THRESHOLD
from glmserve.core.frame import Frame, columns_behind
from glmserve.core.inference.estimation import tables_of
from glmserve.core.inference.fit import Fit
from glmserve.core.limits import Limits
from glmserve.core.options import describe
from glmserve.core.solvers.predictors import Predictors
from glmserve.schemas.exports import MOST_MULTIPLIED, ExportedModel
from glmserve.schemas.fit import MOST_CLASSES, Model
from glmserve.schemas.stored import FORMAT, StoredModel, upgraded

_MOST_MODEL_PARTS = 8
_UNUSED = Linear(inputs=[""], center=0, spread=1)


def as_json(model: StoredModel, reply: bytes) -> bytes:
    def written(array: Any) -> dict[str, Any]:
        return {
            "shape": array.shape,
            "values": orjson.Fragment(orjson.dumps(array.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)),
        }

    whole = {
        "format": "glmserve-model",
        "version": FORMAT,
        "reply": orjson.Fragment(reply),
        "model": model.model_dump(),
    }
    return orjson.dumps(whole, default=written)


def from_json(export: ExportedModel, limits: Limits) -> tuple[StoredModel, Model]:
    if not 1 <= export.version <= FORMAT:
        raise RefusalError(
            "invalid_data", f"The export has version {export.version}, and this glmserve reads 1 to {FORMAT}."
        )
    given = export.reply
    try:
        require(len(others := export.model.get("times", [])) < MOST_MULTIPLIED, "the product has too many models")
        for whole in (own["terms"] for own in (export.model, *others)):
            for terms in (whole, *whole.get("parts", {}).values()):
                limits.check("max_terms", len(terms["bases"]) // MOST_PARTS, "The model has {} terms or more")
        reply = TypeAdapter(Model).validate_python(given, extra="forbid")
        model = StoredModel.model_validate(
            given := upgraded(export.model, export.version), context=_array, extra="forbid"
        )
        require(not any(own.times for own in model.times), "a product holds another")
        for own, shown in zip(model.multiplied, [reply, *reply.get("times", ())], strict=True):
            _check_model(own, shown, limits)
            require(not (model.times and own.why_not_multiplied()), "a model of the product has no single mean")
    except ValidationError as error:
        raise _invalid(describe(error, given)) from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise _invalid(f"{str(error)[:200].rstrip('.')}.") from None
    return model, reply


def _check_model(model: StoredModel, reply: Model, limits: Limits) -> None:
    require(len(model.terms.parts) <= _MOST_MODEL_PARTS, "the model has too many parts")
    require(not any(own.parts or own.groupings for own in model.terms.parts.values()), "a part has parts of its own")
    for own in (model.terms, *model.terms.parts.values()):
        _check_terms(own, limits)
    for fit in model.fits.values():
        _check_fit(fit, model)
        _check_effects(fit, model.terms)
    _check_names(model, reply, limits)
    for fit in model.fits.values():
        _check_coefficients(fit, model.terms)


def _invalid(cause: str) -> RefusalError:
    return RefusalError("invalid_data", f"This is not a whole, unchanged export. {cause[0].upper()}{cause[1:]}")


def _array(written: Any) -> Floats:
    require(isinstance(written, dict) and written.keys() == {"shape", "values"}, "an array needs `shape` and `values`")
    require(
        isinstance(written["values"], list) and {*map(type, written["values"])} <= {int, float, type(None)},
        "an array holds only numbers",
    )
    return np.array(written["values"], np.float64).reshape(written["shape"])


def _check_terms(terms: Terms, limits: Limits) -> None:
    limits.check("max_terms", len(terms.terms) - 1, "The model has {} terms")
    require(len({term.name for term in terms.terms}) == len(terms.terms) > 0, "terms need different names")
    require(all(term.components for term in terms.terms[1:]), "only the first term can be the intercept")
    factors = {grouping.basis for grouping in terms.groupings}
    for place, basis in enumerate(terms.bases):
        require(len(basis.inputs) > 0, "a basis needs an input")
        limits.check("max_design_columns", basis.checked_size() * (place not in factors), "A basis has {} functions")
        limits.check("memory_limit", 32 * basis.checked_size() ** 2 * basis.centres, "A basis needs {} of memory")
        for form in ("raw", "scaled", "centred"):
            values = basis.evaluate([np.zeros(1, int if basis.has_levels else float) for _ in basis.inputs], form)
            require(isinstance(values, Band) or values.shape == (basis.size, 1), "a basis has arrays of unequal sizes")
    n_stored = 0
    for term in terms.terms:
        used = [part.basis for part in term.components]
        require(
            len({*used} & {*range(len(terms.bases))}) == len(used) <= MOST_PARTS, f"{quote(term.name)} names no basis"
        )
        n_stored += prod(max(stored_size(terms.bases[index]), 1) for index in used)
    limits.check("max_design_columns", n_stored - 1, "The design has {} columns")
    require(terms.layout.n_functions > 0, "the model has no functions")
    first_levels = [[np.zeros(1, int if basis.has_levels else float) for _ in basis.inputs] for basis in terms.bases]
    Design(terms.layout, first_levels, 1).times(np.ones(terms.layout.n_functions))
    limits.check("max_terms", len(terms.groupings), "The model has {} groupings")
    require(len({own.is_random for own in terms.groupings}) < 2, "absorbed and random effects cannot go together")
    require(terms.has_intercept or not terms.absorbs, "absorbed effects need an intercept")
    for grouping in terms.groupings:
        kind = terms.bases[grouping.basis].kind if grouping.basis >= 0 else None
        require(kind == ("random_effect" if grouping.is_random else "categorical"), "a grouping names no factor")
        used = [part.basis for term in grouping.terms for part in term.components]
        require(not (factors & {*used}) and (grouping.is_random or not used), "a grouping's terms do not suit it")
        bases = [terms.bases[place] if place in used else _UNUSED for place in range(len(terms.bases))]
        _check_terms(own := Terms(bases=bases, terms=grouping.terms), limits)
        require(own.layout.n_functions == len(grouping.functions) <= MOST_FUNCTIONS, "a grouping's functions differ")


def _check_names(model: StoredModel, reply: Model, limits: Limits) -> None:
    targets = model.spec.target
    require(targets == [*model.fits] == [*model.statistics] == [*reply["fits"]], "the targets differ between its parts")
    require(model.spec.basis is not None, "the `spec` has no basis")
    require(model.conventions.keys() == model.columns.keys(), "each column needs its convention")
    try:
        columns = {
            name: Column(kind, np.zeros(1, int), (own.categories or ["a"])[:1], convention=own)
            for name, kind in model.columns.items()
            for own in [model.conventions[name]]
        }
        frame = Frame(columns, 1, limits, definitions=model.definitions)
        columns_behind(model.spec.roles, columns, limits)
        for variable in {*model.terms.variables, *model.spec.offsets} - {*columns, *model.definitions}:
            require(not summarises(parse(variable, limits)), f"{quote(variable)} lacks its definition")
        for basis in model.terms.joint.bases:
            basis.read(frame)
        for variable in model.spec.offsets:
            frame.numbers(variable)
    except RefusalError as error:
        raise _invalid(error.detail) from None
    require(model.fills.keys() <= {*model.terms.variables}, "`fills` names a column that is no input")
    require(model.ranges.keys() <= {*model.terms.variables}, "`ranges` names a column that is no input")
    for target, fit in model.fits.items():
        predictors, tables = Predictors(model.terms, fit.family), tables_of(reply["fits"][target])
        places = np.concatenate([predictors.tables[part] for part in tables])
        groupings = {grouping.name for grouping in model.terms.groupings if grouping.is_listed}
        listed = [row for part, rows in tables.items() for row in rows if part != MEAN or row["term"] not in groupings]
        names = [predictors.functions[place].name for place in places.tolist()]
        require([row["name"] for row in listed] == names, "the coefficients are not the model's functions")
        shown = np.array([row["estimate"] for row in listed], np.float64)
        require(len(shown) + model.terms.absorbs == len(fit.estimates), "`estimates` has the wrong size")
        is_same = (shown == fit.estimates[places]) | np.isnan(shown)
        require(is_same.all(), "the coefficients are not the model's `estimates`")


def _check_effects(fit: Fit, terms: Terms) -> None:
    require(len(fit.effects) == len(terms.groupings), "each grouping needs its `effects`")
    require(not terms.absorbs or "absorb" in fit.family.abilities, "this family cannot absorb effects")
    n_roots = fit.root.shape[1]
    require(fit.df_slopes is None or fit.df_slopes.shape[1:] == (n_roots, n_roots), "`df_slopes` has the wrong size")
    for grouping, own in zip(terms.groupings, fit.effects, strict=True):
        (n_levels, width), first = (terms.bases[grouping.basis].size, len(grouping.functions)), fit.effects[0]
        shapes = [
            (own.loadings, (n_levels, width, len(fit.coefficients))),
            (own.variances, (n_levels, width, width)),
            (own.shared, (n_levels, width, first.shared.shape[2])),
            (own.probes, (n_levels, int(first.probes.size > 0))),
            *([(np.asarray(own.covariance), (width, width))] if grouping.is_random else []),
        ]
        if own.covariance_slopes is not None:
            n_errors = max(len(np.asarray(first.covariance_slopes)), n_roots)
            shapes.append((own.covariance_slopes, (n_errors, width, width)))
        for crossing in own.crossings:
            require(0 <= crossing.other < len(fit.effects) and crossing.keys.size, "a crossing names no grouping")
            n_pairs, other = len(crossing.keys), terms.groupings[crossing.other]
            shapes += [(crossing.keys, (n_pairs,)), (crossing.covariances, (n_pairs, width, len(other.functions)))]
        is_whole = all(array.shape == shape and np.isfinite(array).all() for array, shape in shapes)
        require(is_whole and own.values.shape == (n_levels, width), "a grouping's `effects` are not whole")


def _check_coefficients(fit: Fit, terms: Terms) -> None:
    """Predictions use `weights`, and people read `estimates`. Aliasing leaves the two free to differ."""
    reporting = Predictors(terms, fit.family).reporting
    gaps, rounding = (
        np.abs(reporting @ fit.coefficients - fit.estimates),
        abs(reporting).sum(axis=1) * np.abs(fit.coefficients).max(),
    )
    require(fit.aliased_probes.size or not (gaps > 1e-6 * rounding).any(), "the `weights` are not the `estimates`")


def _check_fit(fit: Fit, model: StoredModel) -> None:
    spec, variant, labels = model.spec, fit.variant, fit.labels or ()
    is_alike = (fit.family_name, fit.link, variant.model_copy(update={"calibration": ()})) == (
        spec.family,
        spec.link,
        spec.variant,
    )
    require(is_alike, "a fit's family is not the `spec`'s")
    if spec.method.family.has_classes or fit.labels is not None:
        is_of_one_kind = len({type(label) is str for label in labels}) == 1
        most = MOST_CLASSES if spec.method.family.has_classes else 2
        require(is_of_one_kind and 2 <= len({*labels}) == len(labels) <= most, "a fit's `labels` do not suit it")
    require(all(0 < value < np.inf for value in variant.calibration), "a fit's `calibration` is out of range")
    family, parts = fit.family, {part for part, _ in fit.family.predictors} - {MEAN}
    require(parts <= model.terms.parts.keys() <= parts | {THRESHOLD}, "the model's parts are not its family's")
    require(model.terms.has_intercept or not family.thresholds, "thresholds need an intercept")
    require(fit.nuisance is None or family.nuisance == fit.nuisance > 0, "a fit's `shape` is out of range")
    is_power = "power" in make_family(fit.family_name).abilities and (fit.nuisance or not parts)
    require(not is_power or 1 < (fit.nuisance or 0) < 2, "a Tweedie fit needs its power")
    n_coefficients = Predictors(model.terms, family).size
    require(
        all(
            value is None or 0 <= value < np.inf
            for value in (fit.dispersion, fit.noise, fit.df, fit.n_rows, fit.df_residual)
        ),
        "a variance is negative",
    )
    for name, array in fit:
        if isinstance(array, np.ndarray) and name != "df_slopes":
            stored = Fit.model_fields[name].serialization_alias or name
            n_axes = 1 if name in ("coefficients", "estimates", "smoothing") else 2
            require(
                array.ndim == n_axes and len(array) == n_coefficients >= array.shape[-1],
                f"`{stored}` has the wrong size",
            )
            require(name in ("estimates", "robust_root") or np.isfinite(array).all(), f"`{stored}` has a gap")
