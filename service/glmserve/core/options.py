"""The base of every object in a request."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from glmserve import environment
from glmserve.core.errors import quote, suggestion

Positive = Annotated[FiniteFloat, Field(gt=0)]
Variable = Annotated[str, Field(min_length=1, description="A column's name, or an expression of columns.")]

# Pydantic describes all faults or none, at a kilobyte each.
_MOST_DESCRIBED = 20_000

Self = TypeVar("Self", bound="Options")


class Options(BaseModel):
    """Null means absent, and an unknown field is refused with the nearest known one."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=environment.describes_fields, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = cls.model_fields
        for name in given:
            if name not in known:
                raise ValueError(f"{quote(name)} is not a field here. {suggestion(name, [*known])}")
        return {name: value for name, value in given.items() if value is not None}

    def changed(self: Self, **fields: Any) -> Self:
        """A copy with some fields replaced, checked like a new request."""
        return self.model_validate({**dict(self), **fields})

    def require_one_of(self, *names: str) -> None:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"give exactly one of {' and '.join(f'`{name}`' for name in names)}.")


def describe(error: ValidationError, given: object) -> str:
    """The first faults in what was `given`, each with the path of its field."""
    if error.error_count() > _MOST_DESCRIBED:
        return f"{error.error_count():,} values are not of their fields' types. Send a few, to see what is wrong."
    faults: dict[str, str] = {}
    for fault in error.errors(include_url=False)[:20]:
        # pydantic's path also names the members of unions, which are not in the request.
        path, value = "", given
        for step in fault["loc"]:
            if isinstance(value, list) and isinstance(step, int) and step < len(value):
                path, value = f"{path}[{step}]", value[step]
            elif isinstance(value, dict) and (
                step in value or (fault["type"] == "missing" and step == fault["loc"][-1])
            ):
                path, value = f"{path}.{step}".lstrip("."), value.get(step)
        context, message = fault.get("ctx", {}), fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "union_tag_invalid":
            choices = re.findall(r"'(\w+)'", context["expected_tags"])
            message = f"{quote(context['tag'])} is not a known `type`. {suggestion(context['tag'], choices)}"
        elif fault["type"] == "union_tag_not_found":
            message = "it needs a `type`."
        elif fault["type"] == "literal_error":
            choices = re.findall(r"'(\w+|[.,])'", context["expected"])
            message = f"{quote(fault['input'])} is not allowed. {suggestion(str(fault['input']), choices)}"
        elif fault["type"] not in ("value_error", "missing", "too_long", "too_short"):
            message = f"{message}, not {quote(fault['input'])}"
        faults.setdefault(path, f"`{path[:200]}`: {message}" if path else message[0].upper() + message[1:])
    return " ".join(text if text[-1] in ".?" else f"{text}." for text in list(faults.values())[:3])
