"""What the client returns. Each keeps the server's whole reply in `reply`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import orjson

from glmserve.client import summaries

if TYPE_CHECKING:  # the shapes of replies live beside the solver
    import pyarrow as pa
    from numpy.typing import NDArray

    from glmserve.core.errors import Notice
    from glmserve.core.inference.coefficients import Coefficient
    from glmserve.core.inference.group_report import RandomEffectFit
    from glmserve.core.inference.statistics import Statistics
    from glmserve.schemas import data, diagnostics, fit

Item = TypeVar("Item")


class GlmserveWarning(UserWarning):
    """A reply stands, but part of it needs care."""


def announce(notices: "list[Notice]") -> None:
    for notice in notices:
        warnings.warn(f"{notice['code']}: {notice['message']}", GlmserveWarning, stacklevel=3)


def _only(by_target: Mapping[str, Item]) -> Item:
    if len(by_target) > 1:
        raise ValueError(f"The model has several targets, so pick one by name: {', '.join(by_target)}.")
    return next(iter(by_target.values()))


@dataclass(frozen=True)
class Dataset:
    reply: "data.Dataset"

    @property
    def id(self) -> str:
        return self.reply["dataset_id"]

    @property
    def n_rows(self) -> int:
        return self.reply["n_rows"]

    @property
    def columns(self) -> dict[str, str]:
        return {column["name"]: column["type"] for column in self.reply["columns"]}


@dataclass(frozen=True, repr=False)
class Model:
    """With several targets, read `reply["fits"][target]`."""

    reply: "fit.Model"

    @property
    def id(self) -> str:
        return self.reply["model_id"]

    @property
    def coefficients(self) -> "list[Coefficient]":
        return _only(self.reply["fits"])["coefficients"]

    @property
    def estimates(self) -> dict[str, float | None]:
        return {summaries.name_of(row): row["estimate"] for row in self.coefficients}

    @property
    def parts(self) -> "dict[str, list[Coefficient]]":
        """The coefficients of the parts other than the mean, such as `dispersion` and `zero`."""
        return {name: part["coefficients"] for name, part in _only(self.reply["fits"]).get("parts", {}).items()}

    @property
    def thresholds(self) -> "list[Coefficient]":
        return _only(self.reply["fits"]).get("thresholds", [])

    @property
    def random_effects(self) -> "list[RandomEffectFit]":
        return _only(self.reply["fits"]).get("random_effects", [])

    @property
    def statistics(self) -> "Statistics":
        return _only(self.reply["fits"])["statistics"]

    @property
    def warnings(self) -> "list[Notice]":
        return self.reply["warnings"]

    def __repr__(self) -> str:
        return summaries.of_model(self.reply)


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """With several targets, read `reply["diagnostics"][target]`."""

    reply: "diagnostics.Diagnostics"

    @property
    def results(self) -> "diagnostics.TargetDiagnostics":
        return _only(self.reply["diagnostics"])

    @property
    def summary(self) -> str:
        return self.results["summary"]

    @property
    def checks(self) -> "dict[str, diagnostics.Check]":
        return self.results["checks"]

    @property
    def warnings(self) -> "list[Notice]":
        return self.reply["warnings"]

    def __repr__(self) -> str:
        return summaries.of_diagnostics(self.reply)


@dataclass(frozen=True, repr=False)
class Estimates:
    """Effects or hypotheses. `estimates["age"]` is the row of that name. With several targets, read `reply`."""

    reply: dict[str, Any]

    @property
    def rows(self) -> list[dict[str, Any]]:
        return list(_only(self.reply["effects"]) if "effects" in self.reply else _only(self.reply["tests"])["each"])

    def __getitem__(self, name: str) -> dict[str, Any]:
        return {summaries.name_of(row): row for row in self.rows}[name]

    @property
    def joint(self) -> dict[str, Any]:
        """The test of all the hypotheses together."""
        return dict(_only(self.reply["tests"])["joint"])

    @property
    def warnings(self) -> "list[Notice]":
        return list(self.reply["warnings"])

    def __repr__(self) -> str:
        return summaries.of_estimates(self.reply)


@dataclass(frozen=True)
class Predictions:
    """`table` has columns named like `claims.mean`. With one target, `predictions["lower"]` finds its column too."""

    table: "pa.Table"

    def __getitem__(self, name: str) -> "NDArray[Any]":
        if name not in self.table.column_names:
            name = _only({target: f"{target}.{name}" for target in self._about("targets")})
        values: NDArray[Any] = self.table[name].to_numpy()
        return values

    def __len__(self) -> int:
        return len(self.table)

    @property
    def mean(self) -> "NDArray[Any]":
        """NaN in a row that has no prediction."""
        return self["mean"]

    @property
    def model_id(self) -> str:
        return str(self._about("model_id"))

    @property
    def warnings(self) -> "list[Notice]":
        return list(self._about("warnings"))

    def to_pandas(self) -> Any:
        return self.table.to_pandas()

    def _about(self, key: str) -> Any:
        return orjson.loads(self.table.schema.metadata[key.encode()])
