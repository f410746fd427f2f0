"""A frame's target and role columns as responses, checked against what the family and each role allow."""

import re
from collections.abc import Sequence

import numpy as np

from glmserve.core.arrays import Floats, product
from glmserve.core.columns import Column
from glmserve.core.errors import Notice, RefusalError, listing, notice, quote
from glmserve.core.families.base import Family
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import Frame
from glmserve.core.inference.method import Target
from glmserve.core.levels import UNSEEN, Level, LevelIndex, find_level, level_label
from glmserve.schemas.fit import MOST_CLASSES, FitSpec

Labels = tuple[Level, ...]


def amounts(frame: Frame, variable: str | None, role: str) -> Floats | None:
    """The values of `weights`, `frequency` or `trials`."""
    if variable is None:
        return None
    values = frame.numbers(variable)
    if frame[variable].extent.low < 0:
        frame.refuse_rows(variable, values < 0, f"is negative, and `{role}` cannot be.")
    if role == "frequency":
        frame.refuse_rows(variable, values % 1 > 0, "is not a whole number of repeats. For fractions use `weights`.")
        if np.nansum(values) > 2**53:
            frame.refuse_rows(variable, values == np.nanmax(values), "is more repeats than can be counted.")
    return values


def offsets_of(frame: Frame, spec: FitSpec) -> dict[str, Floats]:
    """By part."""
    others = {part: frame.numbers(own.offset) for part, own in spec.parts.items() if own.offset is not None}
    return others if (offset := _offset_of_mean(frame, spec)) is None else {MEAN: offset, **others}


def exposure_of(frame: Frame, spec: FitSpec) -> Floats | None:
    variable = spec.exposure_among(frame.columns, frame.limits)
    return None if variable is None else frame.numbers(variable)


def _offset_of_mean(frame: Frame, spec: FitSpec) -> Floats | None:
    offset = None if spec.offset is None else frame.numbers(spec.offset)
    if spec.exposure is None:
        return offset
    exposure = frame.numbers(spec.exposure)
    if frame[spec.exposure].extent.low <= 0:
        remedy = f"Correct it, or leave such rows out with `where`: {quote(spec.exposure + ' > 0')}."
        frame.refuse_rows(spec.exposure, exposure <= 0, f"is not above 0, as an `exposure` must be. {remedy}")
    return np.log(exposure) if offset is None else offset + np.log(exposure)


def read_targets(frame: Frame, spec: FitSpec, known_labels: dict[str, Labels | None] | None = None) -> list[Target]:
    """Only targets may have gaps. `known_labels` are a fitted model's, for reading further rows."""
    prior, frequency = amounts(frame, spec.weights, "weights"), amounts(frame, spec.frequency, "frequency")
    trials, offsets, family = amounts(frame, spec.trials, "trials"), offsets_of(frame, spec), spec.method.family
    offset = offsets.pop(MEAN, None)
    targets = []
    for name in spec.target or ():
        column = frame[name]
        if family.has_classes:
            labels = known_labels[name] if known_labels else _classes(frame, name, spec)
        else:
            labels = known_labels[name] if known_labels else _labels(frame, name, spec) if spec.is_binomial else None
        if labels is None and column.type == "text" and not spec.is_binomial:
            _refuse_labels(frame, name, spec)
        y = frame.numbers(name) if labels is None else _events(frame, name, labels)
        y = y if trials is None else y / trials
        is_an_interval = y is column.values and isinstance(family, Family)  # then the ends tell for every row
        if family.outside_range(np.array(column.extent[:2]) if is_an_interval else y).any():
            hint = (
                " If it holds two labels, name the event in `positive`." if spec.is_binomial and trials is None else ""
            )
            problem = f"is outside the range of the {spec.family} family: {family.target_range}.{hint}"
            frame.refuse_rows(name, family.outside_range(y), problem)
        counts = frequency
        if column.extent.has_missing:
            present = ~column.missing
            if not present.any():
                raise RefusalError(
                    "invalid_data", f"The target {quote(name)} is missing in every row that could be used."
                )
            y, counts = np.where(present, y, y[present.argmax()]), product(frequency, present.astype(np.float64))
        targets.append(Target(name, Response(y, prior, trials, counts, offset, offsets), labels))
    return targets


def _refuse_labels(frame: Frame, name: str, spec: FitSpec) -> None:
    frame.refuse_doubt(name)
    column = frame[name]
    kind = "text" if column.convention.categories is None else "a category"
    suited = (
        "'binomial'"
        if len(column.levels) == 2
        else "'ordinal' or 'multinomial', or 'binomial' for one against the rest"
    )
    problem = f"is {kind}, and the {spec.family} family needs numbers. For labels, set `family` to {suited}."
    frame.refuse_rows(name, ~column.missing, f"{problem} If these are numbers, declare that in `types`.")


def _labels(frame: Frame, name: str, spec: FitSpec) -> Labels | None:
    """The other label and the event, or None for counts and proportions."""
    column = frame[name]
    if spec.trials is not None:
        if spec.positive not in (None, 1, "1"):
            raise RefusalError(
                "invalid_request", "`positive` does not apply with `trials`: the target counts successes."
            )
        return None
    frame.refuse_doubt(name)
    zero_or_one = column.type != "text" and not ((column.numbers != 0) & (column.numbers != 1) & ~column.missing).any()
    if column.type != "text" and not zero_or_one and spec.positive is None:
        return None
    texts = [column.label(0.0), column.label(1.0)] if zero_or_one else list(column.factor[1])
    if len(texts) > 2:
        raise RefusalError(
            "invalid_data",
            f"A binomial target has two labels, but {quote(name)} has {len(texts):,}: {listing(texts)}. Use a "
            f"condition as the target, such as {quote(f'{name} == {texts[-1]!r}')}.",
        )
    if len(texts) < 2:
        raise _constant(name)
    if spec.positive is not None and find_level(spec.positive, texts, "positive", name) == 0:
        texts.reverse()
    return _typed(texts[0], column), _typed(texts[1], column)


def _constant(name: str) -> RefusalError:
    return RefusalError("separation", f"{quote(name)} has the same value in every row, so it has no finite fit.")


def _classes(frame: Frame, name: str, spec: FitSpec) -> Labels:
    """Those that have rows, in order."""
    column = frame[name]
    if column.doubt is not None and column.doubt.of_spelling:
        frame.refuse_doubt(name)
    if len(texts := list(frame.levels(name)[1])) < 2:
        raise _constant(name)
    if len(texts) > MOST_CLASSES:
        raise RefusalError("too_large", f"{quote(name)} has {len(texts):,} classes, over the limit of {MOST_CLASSES}.")
    if spec.classes is not None:
        listed = LevelIndex(list(map(level_label, spec.classes)))
        frame.refuse_rows(
            name,
            (listed.positions(column) == UNSEEN) & ~column.missing,
            f"is not among the `classes`, {listing(spec.classes)}.",
        )
        texts.sort(key=lambda text: listed.position(text, is_number=True))
    elif spec.method.family.target == "ordered class" and column.type == "text":
        if column.convention.categories is None and _are_numbers(texts):
            texts.sort(key=float)
        elif column.convention.categories is None and not column.convention.is_ordered:
            problem = f"{quote(name)} is text, which does not say what order its classes have: {listing(texts)}."
            raise RefusalError("invalid_data", f"{problem} List them in `classes`, from the lowest to the highest.")
    return tuple(_typed(text, column) for text in texts)


def empty_classes(frame: Frame, spec: FitSpec, target: Target) -> list[Notice]:
    declared = frame[target.name].convention.categories if spec.method.family.target == "ordered class" else None
    found = LevelIndex(list(map(level_label, target.labels or ())))
    empty = [
        own for own in spec.classes or declared or () if found.position(level_label(own), is_number=True) == UNSEEN
    ]
    message = (
        f"No row of {quote(target.name)} is {listing(empty)}, so the model leaves that out, and never predicts it."
    )
    return [notice("empty_class", message, columns=[target.name])] if empty else []


def _typed(label: str, column: Column) -> Level:
    if column.type == "boolean":
        return label == "true"
    if column.type == "number" or (column.convention.labels_are_numbers and _are_numbers(column.levels)):
        return int(label) if label.lstrip("-").isdigit() else float(label)
    return label


def _are_numbers(labels: Sequence[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", label) for label in labels)


def _events(frame: Frame, name: str, labels: Labels) -> Floats:
    """Each row's place among the labels."""
    column = frame[name]
    if labels == (0, 1) and column.type in ("number", "boolean"):
        y = np.where((column.numbers == 0) | (column.numbers == 1), column.numbers, np.nan)
    else:
        places = LevelIndex(list(map(level_label, labels))).positions(column)
        y = np.where(places == UNSEEN, np.nan, places)
    frame.refuse_rows(name, np.isnan(y) & ~column.missing, f"is not one of its labels, {listing(labels)}.")
    return y
