"""A stored model's training rows, and further rows with targets, read as its fit read them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from glmserve.core.design.design import Design
from glmserve.core.diagnostics.joint_subject import JointSubject
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import RefusalError
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import Frame
from glmserve.core.inference.covariance import MODEL_COVARIANCE
from glmserve.core.inference.effects_in_rows import EffectsInRows
from glmserve.core.inference.method import Target
from glmserve.core.inference.predicting import predicted
from glmserve.core.limits import Limits
from glmserve.schemas.data import Reading
from glmserve.schemas.stored import StoredModel
from glmserve.tables.table import Table
from glmserve.workflows.context import Context
from glmserve.workflows.scoring import as_new_rows
from glmserve.workflows.targets import exposure_of
from glmserve.workflows.training import Training, prepare


def training_rows(model: StoredModel, context: Context, also: list[str]) -> Training:
    if model.dataset_id is None:
        problem = "This needs the training rows, and an imported model has none."
        raise RefusalError(
            "data_unavailable", f"{problem} Ask the server that fitted it, or fit its `spec` to the rows."
        )
    table = context.dataset(model.dataset_id)
    try:
        return prepare(model.spec, table, context.limits, also=also, model=model)
    except RefusalError as error:
        if error.code != "unknown_column":
            raise
        hint = "Data sent with /fit keeps only the columns that the model uses. To keep all, upload it to /datasets."
        raise RefusalError(error.code, f"{error.detail} {hint}") from None


def training_rows_if_kept(model: StoredModel, context: Context) -> Training | None:
    """An imported model has none, and a product outlives those of the models that it copied."""
    try:
        return None if model.dataset_id is None else training_rows(model, context, [])
    except RefusalError as error:
        if not error.code.endswith("not_found"):
            raise
        return None


def held_out_rows(model: StoredModel, table: Table, request: Reading, also: list[str], limits: Limits) -> Training:
    table, reading = as_new_rows(model, request, table, limits, also)
    spec = model.spec.model_copy(
        update={
            **dict(reading),
            "missing": "drop",
            "covariance": MODEL_COVARIANCE,
            "penalty": None,
            "instruments": None,
            "constraints": None,
        }
    )
    return prepare(spec, table, limits, also=also, model=model)


def own_rows(frame: Frame, target: Target, *, repeated: bool = False) -> tuple[Frame, Target]:
    """Just the rows in which this target is present. If `repeated`, each as often as its frequency."""
    response = target.response
    if response.frequency is None:
        return frame, target
    counts = response.frequency.astype(np.intp) if repeated else response.frequency > 0
    rows = np.repeat(np.arange(frame.n_rows), counts)
    response = response.take(rows)
    if repeated or np.all(response.frequency == 1):
        response = replace(response, frequency=None)
    return frame.take(rows), target._replace(response=response)


def subject_of(model: StoredModel, training: Training, target: Target, order_by: str | None, seed: int) -> Subject:
    frame, target = own_rows(training.frame, target)
    fit, terms, response = model.fits[target.name], model.terms, target.response
    design, make = Design.of(terms.joint.layout, frame), cast(Callable[..., Subject], Subject)
    if isinstance(fit.family, Likelihood):
        make, design = partial(JointSubject, whole=design), design.of_some(terms.layout, terms.basis_places(MEAN))
    elif fit.directions.size or terms.absorbs:
        rows = np.flatnonzero(np.isfinite(predicted(fit, terms, design, response.offsets).link))
        frame, response, design = frame.take(rows), response.take(rows), design.take(rows)
    if terms.groupings:
        effects = EffectsInRows(fit, terms, design).eta
        response = replace(response, offset=effects if response.offset is None else effects + response.offset)
    return make(
        name=target.name,
        terms=model.terms,
        plans=training.plans,
        method=model.method(target.name),
        fit=fit,
        statistics=model.statistics[target.name],
        frame=frame,
        design=design,
        response=response,
        order_by=order_by,
        order=None if order_by is None else frame.order(order_by),
        seed=seed,
        has_offset=target.response.offset is not None,
        exposure=exposure_of(frame, model.spec),
    )
