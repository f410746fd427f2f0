"""How a request gives its data, and says how to read it."""

from typing import Annotated, Any, Literal, NotRequired, TypeVar

from pydantic import BeforeValidator, Field, SkipValidation, StringConstraints
from typing_extensions import TypeAliasType, TypedDict

from glmserve.core.columns import ColumnType
from glmserve.core.convention import DateOrder
from glmserve.core.errors import Notice
from glmserve.core.options import Options, Variable

Item = TypeVar("Item")

Cell = TypeAliasType("Cell", bool | int | float | str | None)
Data = TypeAliasType("Data", dict[str, list[Cell]] | list[dict[str, Cell]])


def one_or_many(item: Any) -> BeforeValidator:
    """Lets a request give a single value where a list is wanted."""
    return BeforeValidator(lambda v: v if isinstance(v, list) else [v], json_schema_input_type=item | list[item])


GapMark = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200), Field(coerce_numbers_to_str=True)]


Tags = Annotated[list[Annotated[str, Field(min_length=1, max_length=200)]], Field(max_length=100), one_or_many(str)]


class Reading(Options):
    where: Variable | None = None
    """A condition that keeps only some rows, such as `age >= 18 & region != "north"`."""
    types: dict[str, ColumnType] = Field(default_factory=dict)
    """Column types, in place of those found from the values."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file in which 1.234 or 1,234 could be read either way."""
    date_order: DateOrder | None = None
    """For a file in which 01/02/2024 or 24-01-05 could be read in more than one way."""
    date_format: str | None = Field(None, min_length=1, max_length=100)
    """A `strptime` pattern for every date, such as `%d%b%Y`."""
    missing_values: Annotated[list[GapMark], Field(max_length=100), one_or_many(str)] | None = None
    """Texts that are gaps in every column, in place of `NA` and the other usual marks. An empty cell is always one."""
    letter_case: Literal["lower", "keep"] | None = None
    """For levels such as `North` and `north`: make all text lower case, or keep them as different levels."""


class Upload(Reading):
    data: SkipValidation[Data | None] = None
    """An object of columns, or an array of row objects. A file goes as the multipart part `data` or the raw body."""
    encoding: str | None = None
    """The character encoding of a text file that is not UTF-8, such as `cp1252` or `utf-16`."""
    skip_rows: int = Field(0, ge=0, le=50)
    """How many rows directly under the header of a CSV or xlsx file are labels or units."""
    sheet: str | None = None
    """A workbook's sheet, by name. By default the first visible one that holds a table."""


class WithData(Upload):
    dataset_id: str | None = None
    """An uploaded dataset, in place of `data`."""


class DatasetRequest(Upload):
    """A table to keep, so that it can be fitted many times."""

    source: str | None = Field(None, min_length=1, max_length=4096)
    """In place of `data`: a Parquet file, or a folder or prefix of them, under the server's `allowed_sources`."""
    tags: Tags = Field(default=[])
    """For finding or pruning the dataset later."""


class ColumnInfo(TypedDict):
    name: str
    type: ColumnType


class Dataset(TypedDict):
    dataset_id: str
    created_at: str
    n_rows: int
    columns: list[ColumnInfo]
    tags: NotRequired[list[str]]
    warnings: list[Notice]


class DatasetPage(TypedDict):
    items: list[Dataset]
    next_cursor: str | None
