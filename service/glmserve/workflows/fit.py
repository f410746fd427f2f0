"""Fitting a model and storing it."""

from contextlib import nullcontext
from typing import NamedTuple

from glmserve.core import footprint, progress
from glmserve.core.design.grouping import Grouping
from glmserve.core.design.term import Term
from glmserve.core.design.terms import Terms
from glmserve.core.diagnostics.term_tests import TermTester
from glmserve.core.inference.estimation import MOST_LISTED, Estimate, estimate
from glmserve.core.inference.group_report import levels_of
from glmserve.schemas.fit import FitRequest, FitSpec, Model, ModelSummary, TermInfo
from glmserve.schemas.stored import StoredModel
from glmserve.store.interface import NewDataset, NewModel, new_id, now, packed
from glmserve.tables.table import Table
from glmserve.tables.writing import to_json
from glmserve.workflows.context import Context
from glmserve.workflows.datasets import saving
from glmserve.workflows.finishing import add_term_tests, with_transform
from glmserve.workflows.solved import solved
from glmserve.workflows.training import Training, prepare

_MANY_EFFECTS = 500_000


class Fitted(NamedTuple):
    model_id: str
    reply: bytes


def fit(request: FitRequest, sent: Table | None, context: Context) -> Fitted:
    training = prepare(request.spec, context.table(request, sent), context.limits)
    with nullcontext() if sent is None else saving(training.table, context, listed=False) as saved:
        terms, estimates = _estimated(training, context)
        dataset = None if saved is None else saved.result()
        dataset_id = request.dataset_id or "" if dataset is None else dataset.about["dataset_id"]
        model = _stored(training, terms, estimates, dataset_id)
        return keep_model(model, _reply(request.spec, training, model, estimates), dataset, context)


def _estimated(training: Training, context: Context) -> tuple[Terms, dict[str, Estimate]]:
    """The design and the solutions hold arrays of rows, which are freed before the model is stored."""
    spec, frame, targets = training.spec, training.frame, training.targets
    with progress.stage(0.1, 0.9):
        progress.reached(0)
        terms, method, design, solutions = solved(spec, training.plans, frame, training.frequency, targets, context)
    with progress.stage(0.9, 1):
        pairs = zip(targets, solutions, strict=True)
        results = {target.name: estimate(terms, design, frame, target, own, method) for target, own in pairs}
        for target in targets:
            result = results[target.name]
            add_term_tests(
                result.reply,
                TermTester(
                    terms, design, frame, target, result.fit, result.reply["statistics"], method, reads_rows=False
                ),
            )
            results[target.name] = result._replace(fit=with_transform(result.fit, terms, design, frame, target))
        return terms, results


def keep_model(model: StoredModel, reply: Model, dataset: NewDataset | None, context: Context) -> Fitted:
    about = ModelSummary(
        model_id=model.model_id,
        dataset_id=reply["dataset_id"],
        created_at=reply["created_at"],
        target=list(model.fits),
        family=model.spec.family,
        terms=[term["name"] for term in reply["terms"][:20] if "part" not in term],
        tags=model.spec.tags,
    )
    body = to_json(reply)
    if sum(own.values.size for fit in model.fits.values() for own in fit.effects) > _MANY_EFFECTS:
        footprint.give_back()  # the server is about to need a few copies of a large model
    context.keep(dataset, NewModel(about, packed(body), model.to_bytes()))
    return Fitted(model.model_id, body)


def _stored(training: Training, terms: Terms, estimates: dict[str, Estimate], dataset_id: str) -> StoredModel:
    for name, result in estimates.items():
        result.reply["statistics"]["n_dropped"] = training.n_dropped[name]
    spec, first = training.spec, next(iter(estimates.values())).fit
    events = {result.fit.labels and result.fit.labels[1] for result in estimates.values()}
    positive = events.pop() if len(events) == 1 and spec.is_binomial else spec.positive
    types = {name: kind for name, kind in spec.types.items() if name in training.frame.columns}
    numeric = [name for basis in terms.joint.bases if basis.has_a_range for name in basis.inputs]
    return StoredModel.model_construct(
        model_id=new_id("model"),
        dataset_id=dataset_id,
        spec=spec.model_copy(update={"link": first.link, "positive": positive, "types": types}),
        columns={name: column.type for name, column in training.frame.columns.items()},
        conventions={name: training.table.to_remember(column) for name, column in training.frame.columns.items()},
        definitions=dict(training.frame.definitions),
        ranges={name: training.frame[name].extent[:2] for name in numeric},
        fills=dict(training.frame.fills),
        terms=terms,
        fits={name: result.fit for name, result in estimates.items()},
        statistics={name: result.reply["statistics"] for name, result in estimates.items()},
    )


def _described(model: StoredModel, terms: Terms, term: Term) -> TermInfo:
    inputs = [name for part in term.components for name in terms.bases[part.basis].inputs]
    own = {name: model.definitions[name] for name in inputs if name in model.definitions}
    return TermInfo(
        name=term.name,
        functions=[function.name for function in terms.functions[terms.layout.functions[term.name]]],
        learned=terms.learned(term) | ({"definitions": own} if own else {}),
    )


def _described_grouping(terms: Terms, grouping: Grouping) -> TermInfo:
    levels = levels_of(terms, grouping)
    if grouping.is_listed and len(levels) <= MOST_LISTED:
        return TermInfo(
            name=grouping.name, functions=[f"{grouping.name}[{own}]" for own in levels], learned={"levels": levels}
        )
    return TermInfo(name=grouping.name, functions=[], learned={"n_levels": len(levels), "effects": grouping.functions})


def _reply(asked: FitSpec, training: Training, model: StoredModel, estimates: dict[str, Estimate]) -> Model:
    terms, shown = model.terms, model.spec
    if asked.formula is not None:
        shown = asked.model_copy(update={"link": shown.link, "positive": shown.positive})
    described = [_described(model, terms, term) for term in terms.terms if term.components]
    described += [_described_grouping(terms, grouping) for grouping in terms.groupings]
    for part, own in terms.parts.items():
        described += [{**_described(model, own, term), "part": part} for term in own.terms if term.components]
    notices = training.notices.copy()
    for result in estimates.values():
        notices += [item for item in result.notices if item not in notices]
    return Model(
        model_id=model.model_id,
        dataset_id=model.dataset_id,
        created_at=now(),
        spec=shown,
        terms=described,
        fits={name: result.reply for name, result in estimates.items()},
        warnings=notices,
    )
