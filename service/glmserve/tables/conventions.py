"""How one table writes its numbers and dates."""

from dataclasses import dataclass
from typing import Literal

Mark = Literal[".", ","]


@dataclass(frozen=True)
class Conventions:
    """`decimal`, `date_order` and `letter_case` are the request's word. The rest was seen in the file."""

    decimal: Mark | None = None
    date_order: Literal["day_first", "month_first"] | None = None
    letter_case: Literal["lower", "keep"] | None = None
    seen_decimal: Mark | None = None
    semicolons: bool = False

    @property
    def dot_is_decimal(self) -> bool:
        """Whether 1.234 can be taken at its word. Files with semicolons come from places where it may be 1234."""
        return (self.decimal or self.seen_decimal or ("," if self.semicolons else ".")) == "."
