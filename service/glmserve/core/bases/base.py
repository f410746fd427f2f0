"""What every basis spec and every learned basis provides."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from glmserve.core.arrays import Array, Floats, Ints
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value
from glmserve.core.options import Options, Variable

Inputs = Annotated[list[Variable], Field(min_length=1, description="Columns, or expressions of columns.")]
OneInput = Annotated[list[Variable], Field(min_length=1, max_length=1, description="One column or expression.")]

# "raw" is the functions as reported. The others have the same span and lose fewer digits;
# "centred" may subtract a constant, so it needs a model that holds one.
Form = Literal["raw", "scaled", "centred"]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


class Band(NamedTuple):
    """Rows that are zero but for a run of `values` (rows by width) from column `start`. None stands for a single 1."""

    start: Ints
    values: Floats | None


class Basis(BaseModel):
    """Learned once from the training rows, then evaluated alike by fit, predict and diagnostics."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    banded: ClassVar[bool] = False
    centres: ClassVar[bool] = False
    is_centred: ClassVar[bool] = False  # it `centres` in every form, since its reported functions are centred too
    has_levels: ClassVar[bool] = False
    inputs: list[str]

    @property
    def size(self) -> int:
        """The number of functions."""
        raise NotImplementedError

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Floats | Band:
        """The functions at some rows: a matrix of functions by rows, or a band."""
        raise NotImplementedError

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        """The same as a graph, for exports. Several descriptions mean their products, the last varying fastest."""
        raise NotImplementedError

    def checked_size(self) -> int:
        """For an import: the size, found without allocating. Raises ValueError unless it is safe to evaluate."""
        require(len(self.inputs) == 1, "a basis has too many inputs")
        return self.size

    def learned(self) -> dict[str, Any]:
        """What a reply shows of this basis."""
        return self.model_dump(exclude={"kind", "inputs"})

    def read(self, frame: Frame) -> list[Array]:
        return [frame.numbers(variable) for variable in self.inputs]

    def names(self, term: str) -> list[str]:
        return [f"{term}[{index}]" for index in range(self.size)]

    def conditioning(self, form: Form) -> Floats | None:
        """B such that the functions in this form are (1, raw functions)·B. None when they are the raw functions."""
        return None

    @property
    def width(self) -> int:
        """How many values `evaluate` gives for each row."""
        return self.size

    @property
    def coding(self) -> Floats | None:
        """C such that the functions are (evaluated columns)·C. None when they are those columns."""
        return None

    @property
    def redundant(self) -> int | None:
        """For functions that sum to one, the one to drop beside a constant."""
        return None

    @property
    def penalties(self) -> list[Floats]:
        """For each smoothness that REML chooses, the multiple of each weight's square that it adds to the deviance."""
        return []

    @property
    def constraints(self) -> Floats | None:
        """Rows a for each of which a·weights ≥ 0 must hold."""
        return None

    @property
    def has_a_range(self) -> bool:
        """Whether inputs beyond those of the training rows are an extrapolation."""
        return True

    @property
    def magnitude(self) -> float:
        """The size of the inputs over their spread: centring magnifies their rounding by this much."""
        return 1.0


class Spec(Options):
    name: str | None = Field(None, min_length=1)
    """The term's name, in place of the usual one."""

    def products(self) -> list[list["Part"]]:
        """The terms that this spec makes, each as the parts that multiply."""
        raise NotImplementedError


class Part(Spec):
    """A spec that learns one basis."""

    is_penalised: ClassVar[bool] = False
    is_indicators: ClassVar[bool] = False  # a row has one function that is not 0, however many there are

    def products(self) -> list[list["Part"]]:
        return [[self]]

    @property
    def variables(self) -> list[str]:
        return list(self.__dict__["inputs"])

    @property
    def usual_name(self) -> str:
        return f"{self.__dict__['type']}({', '.join(self.variables)})"

    def count_functions(self, frame: Frame) -> int:
        """How many functions it will evaluate at most, found without allocating them."""
        raise NotImplementedError

    def learn(self, frame: Frame, frequency: Floats | None) -> Basis:
        raise NotImplementedError

    def without_margin(self, basis: Basis, frame: Frame, frequency: Floats | None) -> Basis:
        """What takes the place of the learned `basis` when a term lacks the margin that would absorb its centring."""
        return basis


class PerInput(Part):
    """A spec that makes one term for each input, named after it."""

    def products(self) -> list[list[Part]]:
        if len(self.variables) == 1:
            return [[self]]
        return [[self.model_copy(update={"inputs": [variable]})] for variable in self.variables]

    @property
    def usual_name(self) -> str:
        return self.variables[0]
