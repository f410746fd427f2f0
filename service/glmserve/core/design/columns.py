"""A design whose functions have been worked out already."""

from glmserve.core.arrays import Floats
from glmserve.core.bases.linear import Linear
from glmserve.core.design.design import Design
from glmserve.core.design.term import Component, Term
from glmserve.core.design.terms import Terms


def design_of_columns(columns: Floats) -> tuple[Terms, Design]:
    """From functions by rows."""
    names = list(map(str, range(len(columns))))
    terms = Terms(
        bases=[Linear(inputs=[name], center=0, spread=1) for name in names],
        terms=[
            Term(name=name, components=[Component(basis=place, name=name, reduced=False, form="raw")], spec=None)
            for place, name in enumerate(names)
        ],
    )
    return terms, Design(terms.layout, [[column] for column in columns], columns.shape[1])
