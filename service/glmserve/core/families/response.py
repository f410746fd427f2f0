"""One target's values, with everything else that belongs to a row but not to the design."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from glmserve.core.arrays import Bools, Floats, Ints, product


@dataclass(frozen=True, eq=False)
class Response:
    """None stands for all ones (all zeros for the offset). With `trials`, `y` is a proportion.

    A row of frequency 0 is absent: it holds a harmless `y` and adds to no sum. That lets targets with gaps,
    separated rows and resamples all share one design.
    """

    y: Floats
    prior: Floats | None = None
    trials: Floats | None = None
    frequency: Floats | None = None
    offset: Floats | None = None
    part_offsets: Mapping[str, Floats] = field(default_factory=dict)  # of the parts other than the mean

    @property
    def offsets(self) -> Mapping[str, Floats]:
        return self.part_offsets if self.offset is None else {"mean": self.offset, **self.part_offsets}

    @cached_property
    def precision(self) -> Floats | None:
        """k, as in Var(Y) = φ·V(μ)/k."""
        return product(self.prior, self.trials)

    @cached_property
    def weight(self) -> Floats | None:
        """What each row's deviance is multiplied by."""
        return product(self.precision, self.frequency)

    @cached_property
    def n_rows(self) -> float:
        return len(self.y) if self.frequency is None else float(self.frequency.sum())

    @cached_property
    def total_weight(self) -> float:
        return len(self.y) if self.weight is None else float(self.weight.sum())

    @cached_property
    def present(self) -> Bools | None:
        return None if self.frequency is None or self.frequency.all() else self.frequency > 0

    @cached_property
    def mean(self) -> float:
        """Summed about one of the values, so that the mean of a constant is exactly that constant."""
        first = self.y[0 if self.present is None else self.present.argmax()]
        gaps = self.y - first
        return float(first + (gaps.sum() if self.weight is None else gaps @ self.weight) / self.total_weight)

    def counted(self, rows: slice, values: Floats) -> Floats:
        """Some rows' values times their frequencies. Whatever an absent row holds is ignored."""
        if self.frequency is None:
            return values
        counts = self.frequency[rows]
        return values * counts if self.present is None else np.where(counts > 0, values * counts, 0)

    def repeated(self, counts: Floats | Bools) -> "Response":
        """Each row `counts` times as often. False or 0 makes a row absent."""
        return replace(self, frequency=product(self.frequency, counts.astype(np.float64)))

    def take(self, rows: Ints | slice) -> "Response":
        prior, trials, frequency, offset = (
            None if array is None else array[rows] for array in (self.prior, self.trials, self.frequency, self.offset)
        )
        others = {part: own[rows] for part, own in self.part_offsets.items()}
        return Response(self.y[rows], prior, trials, frequency, offset, others)
