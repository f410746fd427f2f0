"""A column of labels: their spelling, their order, and which of them are gaps."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glmserve.core.arrays import Ints
from glmserve.core.columns import Column, Doubt
from glmserve.core.convention import PLAIN, Convention
from glmserve.core.errors import quote
from glmserve.tables.rules import Rules

_INVISIBLE = re.compile("[\0\u200b\u200e\u200f\u2060\ufeff]")
_CODE = re.compile("[A-Z]{2,5}")
# The regions beside which NA is North America, although none has two letters.
_REGIONS = {"APAC", "APJ", "EMEA", "LATAM", "MENA"}
# A column with more levels than this is not a factor, and is spared the comparison of their spellings.
_MOST_COMPARED = 100_000


def tidy(text: str) -> str:
    """Without the differences that cannot be seen."""
    if text.isascii():
        return text.strip("\0").strip()
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text).replace("\u00a0", " ").strip())


def as_labels(
    codes: Ints, distinct: Sequence[str], rules: Rules, doubt: Doubt | None = None, declared: Convention = PLAIN
) -> Column:
    """Every text in `distinct` occurs, and code -1 is missing. `declared` is what the file says of them."""
    texts = list(map(tidy, distinct))
    if rules.missing_values is not None:
        texts = ["" if text in rules.gaps else text for text in texts]
    elif rules.clues.is_sheet and "NA" in texts and _bare_na_is_a_gap(texts, rules):
        texts = ["" if written.strip() == "NA" else text for written, text in zip(distinct, texts, strict=True)]
    categories = None if declared.categories is None else list(map(tidy, declared.categories))
    if rules.letter_case == "lower":
        texts, categories = list(map(_folded, texts)), categories and list(map(_folded, categories))
        doubt = doubt and doubt._replace(value=_folded(doubt.value))
    present = set(texts) - {""}
    order = None if categories is None else tuple(dict.fromkeys(text for text in categories if text))
    levels = sorted(present) if order is None else [text for text in order if text in present]
    position = {level: index for index, level in enumerate(levels)}
    renumbered = np.array([position.get(text, -1) for text in texts] + [-1], np.min_scalar_type(-len(levels) - 1))
    if doubt is None and rules.letter_case is None and len(levels) <= _MOST_COMPARED:
        doubt = _second_spelling(levels)
    if order is not None or "NA" in present or rules.letter_case is not None:
        declared = replace(declared, categories=order, na_is_level="NA" in present, letter_case=rules.letter_case)
    if doubt is not None:  # a later request may settle it, and should not have to repeat what this one said
        declared = replace(declared, decimal=rules.decimal, date_order=rules.date_order, date_format=rules.date_format)
    return Column("text", renumbered.take(codes), levels, doubt, convention=declared)


def _bare_na_is_a_gap(texts: list[str], rules: Rules) -> bool:
    if rules.known.is_from_format_1:
        return False
    if rules.clues.quotes_text:
        return True
    if rules.remembered is not None:
        return not rules.remembered.na_is_level
    others = set(texts) - {"", "NA"}
    has_a_code = any(len(text) == 2 or text in _REGIONS for text in others)
    return not (has_a_code and "YES" not in others and all(map(_CODE.fullmatch, others)))


def _folded(text: str) -> str:
    return " ".join((text if text.isascii() else unicodedata.normalize("NFKC", text)).lower().split())


def _second_spelling(levels: list[str]) -> Doubt | None:
    first: dict[str, str] = {}
    for level in levels:
        if (other := first.setdefault(_folded(level), level)) != level:
            remedy = "Set `letter_case` to 'lower' to merge such levels, or to 'keep' if they differ."
            return Doubt(level, f"differs from {quote(other)} only in letter case or spacing. {remedy}", True)
    return None
