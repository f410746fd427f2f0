"""A term: the product of some learned bases."""

from collections.abc import Sequence

from pydantic import BaseModel

from glmserve.core.bases.base import Basis, Form


class Component(BaseModel, frozen=True):
    """One basis within a term. `reduced` says that it has dropped its redundant function."""

    basis: int
    name: str
    reduced: bool
    form: Form

    def kept(self, basis: Basis) -> Sequence[int]:
        dropped = basis.redundant if self.reduced else None
        return range(basis.size) if dropped is None else [*range(dropped), *range(dropped + 1, basis.size)]


class Term(BaseModel, frozen=True):
    """Its functions are all products of one function from each component, the first component varying fastest."""

    name: str
    components: list[Component]
    spec: int | None
