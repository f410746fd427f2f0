"""A name that matches no column exactly, and just one when letter case is ignored, is that column."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from glmserve.core.errors import RefusalError
from glmserve.core.expressions.evaluation import columns_in
from glmserve.core.expressions.syntax import parse
from glmserve.core.limits import Limits
from glmserve.tables.column_types import Raw


class _Respelled(Mapping[str, Raw]):
    """Each column is listed once, under a spelling that was asked for, and answers to its others too."""

    def __init__(self, columns: Mapping[str, Raw], own_names: dict[str, str]) -> None:
        self._columns, self._own_names = columns, own_names

    def __getitem__(self, name: str) -> Raw:
        return self._columns[self._own_names.get(name, name)]

    def __contains__(self, name: object) -> bool:
        return name in self._own_names or name in self._columns

    def __iter__(self) -> Iterator[str]:
        asked = {own: name for name, own in reversed(self._own_names.items())}
        return (asked.get(name, name) for name in self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def respelled(
    columns: Mapping[str, Raw], texts: list[str], distinct: Collection[str], limits: Limits
) -> Mapping[str, Raw]:
    """`texts` are variables or formulas. A column that a model has, among the `distinct`, stands for no other."""
    if not texts or all(name in distinct for name in columns):
        return columns
    by_folded: dict[str, list[str]] = defaultdict(list)
    for name in columns:
        by_folded[name.casefold()].append(name)
    own_names: dict[str, str] = {}
    for text in texts:
        names = [text]
        if not text.isidentifier() and text.casefold() not in by_folded:
            with suppress(RefusalError):  # the mistake is reported where the text is used
                names = columns_in(parse(text, limits), columns)
        for name in names:
            matching = by_folded.get(name.casefold(), [])
            if len(matching) == 1 and name not in columns and matching[0] not in distinct:
                own_names[name] = matching[0]
    return _Respelled(columns, own_names) if own_names else columns
