"""What an expression learns from the training rows, written into its text: scale(x) becomes ((x) - 9.5) / 5.3.

The result, a *definition*, gives each row the same value whatever rows come with it.
"""

from collections.abc import Callable

import numpy as np

from glmserve.core.arrays import Floats, mean, quantiles
from glmserve.core.columns import Column
from glmserve.core.errors import quote
from glmserve.core.expressions.evaluation import constant
from glmserve.core.expressions.signatures import SUMMARIES, bound, function_of, is_call
from glmserve.core.expressions.syntax import (
    COMPARISONS,
    Call,
    Chain,
    Number,
    Tree,
    as_text,
    rewritten,
    unbracketed,
    with_children_rewritten,
)

_MOST_BANDS = 10_000


def summarises(tree: Tree) -> bool:
    return any(is_call(node, *SUMMARIES) for node in tree.walk())


def learns(tree: Tree) -> bool:
    """Whether an expression may depend on the rows as a whole."""
    return any(is_call(node, *SUMMARIES, "factor", "ordered", "cut") for node in tree.walk())


class Learner:
    def __init__(
        self, evaluate: Callable[[str], Column], as_numbers: Callable[[str], Floats], frequency: Floats | None
    ) -> None:
        """The two functions take a definition, and give its values in the training rows."""
        self._evaluate, self._as_numbers, self._frequency = evaluate, as_numbers, frequency

    def definition(self, tree: Tree) -> str:
        return rewritten(tree, self._learned)

    def _learned(self, node: Tree) -> str | None:
        if isinstance(node, Chain) and node.operators[0] in COMPARISONS[2:]:
            return with_children_rewritten(node, self._with_order)
        if not isinstance(node, Call):
            return None
        name = function_of(node)
        if name in SUMMARIES:
            return self._scaled(node) if name == "scale" else self._summary(name, node)
        if name in ("as.numeric", "as.integer"):
            return with_children_rewritten(node, self._with_places)
        if name in ("factor", "ordered") and bound(node).keys() & {"labels", "levels"} == {"labels"}:
            return self._with_places(node)
        if name == "cut" and isinstance(count := unbracketed(bound(node)["breaks"]), Number):
            breaks = self._even_breaks(node, count)
            return with_children_rewritten(node, lambda own: breaks if own is count else self._learned(own))
        return None

    def _with_places(self, node: Tree) -> str:
        """A factor whose levels are counted or labelled by their places must list them."""
        call = unbracketed(node)
        if not (isinstance(call, Call) and is_call(call, "factor", "ordered")) or "levels" in (given := bound(call)):
            return self.definition(node)
        inner = self.definition(given["x"])
        column = self._evaluate(inner)
        show = str if column.type in ("number", "boolean") else as_text
        others = "".join(f", {name} = {self.definition(own)}" for name, own in given.items() if name != "x")
        return f"{call.function}({inner}, levels = c({', '.join(map(show, column.factor[1]))}){others})"

    def _with_order(self, node: Tree) -> str:
        """The labels of numbers do not sort as the numbers do, so they are listed too."""
        call = unbracketed(node)
        if not (isinstance(call, Call) and is_call(call, "factor", "ordered")):
            return self.definition(node)
        is_text = self._evaluate(self.definition(bound(call)["x"])).type == "text"
        return self.definition(node) if is_text else self._with_places(node)

    def _sample(self, call: Call, *, by_clock: bool = True) -> tuple[str, Floats, Floats | None]:
        """The definition of a call's first argument, its values without the gaps, and their frequencies.

        A date that is written into an expression has no zone, so times are summarised as their clocks show them.
        """
        inner = self.definition(bound(call)["x"])
        values = self._as_numbers(inner)
        if by_clock and (local := self._evaluate(inner).local) is not None:
            values = local
        if not (known := ~np.isnan(values)).any():
            raise call.mistake(f"{quote(bound(call)['x'].text)} has no value to learn from.")
        return inner, values[known], None if self._frequency is None else self._frequency[known]

    def _summary(self, name: str, call: Call) -> str:
        inner, values, frequency = self._sample(call)
        if name in ("sd", "var"):
            variance = _mean_square(values - mean(values, frequency), frequency)
            return _written([np.sqrt(variance) if name == "sd" else variance], call)
        shares = np.array({"min": [0.0], "max": [1.0], "median": [0.5]}.get(name, np.linspace(0, 1, 5)))
        if (place := bound(call).get("probs")) is not None:
            listed = constant(place)
            if listed.type != "number" or not (len(listed) and ((listed.values >= 0) & (listed.values <= 1)).all()):
                raise place.mistake("`probs` are numbers from 0 to 1.")
            shares = listed.values
        results = [mean(values, frequency)] if name == "mean" else quantiles(values, shares, frequency).tolist()
        text = _written(results, call)
        return f"as.Date({text})" if self._evaluate(inner).type == "datetime" else text

    def _scaled(self, call: Call) -> str:
        """`center` and `scale` are each TRUE, FALSE or a number. As in R, the scale is a root mean square."""
        inner, values, frequency = self._sample(call, by_clock=False)
        given = bound(call)
        center, spread = (self._switch_or_number(given.get(name)) for name in ("center", "scale"))
        center = mean(values, frequency) if center is True else float(center)
        if isinstance(spread, bool):
            spread = np.sqrt(_mean_square(values - center, frequency)) if spread else 1.0
        if spread == 0:
            raise call.mistake(f"{quote(given['x'].text)} has one value, so it cannot be scaled.")
        return f"((as.numeric({inner}) - {_written([center], call)}) / {_written([spread], call)})"

    def _switch_or_number(self, node: Tree | None) -> bool | float:
        if node is None:
            return True
        column = self._evaluate(self.definition(node))
        if column.type == "text" or column.extent.has_missing or column.extent.low != column.extent.high:
            raise node.mistake("`center` and `scale` are each TRUE, FALSE or one number.")
        return bool(column.extent.low) if column.type == "boolean" else column.extent.low

    def _even_breaks(self, call: Call, count: Number) -> str:
        """As in R, the outer breaks lie a thousandth of the range beyond the values."""
        inner, values, _ = self._sample(call)
        if not (2 <= count.value <= _MOST_BANDS and count.value.is_integer()):
            raise count.mistake(f"the number of bands is a whole number from 2 to {_MOST_BANDS:,}.")
        breaks = np.linspace(values.min(), values.max(), int(count.value) + 1)
        breaks[[0, -1]] += np.array([-1, 1]) * np.ptp(values) / 1000
        text = _written(breaks.tolist(), call)
        return f"as.Date({text})" if self._evaluate(inner).type == "datetime" else text


def _mean_square(values: Floats, frequency: Floats | None) -> float:
    """With one row fewer in the divisor."""
    n_rows = len(values) if frequency is None else frequency.sum()
    return float(np.divide(mean(values * values, frequency) * n_rows, n_rows - 1))


def _written(numbers: list[float], place: Call) -> str:
    if not np.isfinite(numbers).all():
        raise place.mistake(f"{quote(place.text)} has no finite value in these rows.")
    texts = [repr(float(number)) for number in numbers]
    return f"({texts[0]})" if len(texts) == 1 else f"c({', '.join(texts)})"
