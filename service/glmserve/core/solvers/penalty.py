"""A quadratic penalty on the coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from glmserve.core.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Penalty:
    """‖root·(coefficients - center)‖², in conditioned coefficients, is added to the deviance."""

    root: sparse.csr_array
    center: Floats | float = 0.0

    @classmethod
    def on(cls, mapping: sparse.csr_array, strengths: Floats) -> "Penalty":
        """Σ strengthsⱼ·wⱼ², where w = mapping·coefficients."""
        rows = np.flatnonzero(strengths)
        return cls(sparse.csr_array(mapping[rows] * np.sqrt(strengths[rows, None])))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self.root.T @ self.root)

    @cached_property
    def diagonal(self) -> Floats:
        return np.asarray(self.matrix.diagonal())

    @property
    def free(self) -> Ints:
        """The coefficients that it leaves alone. Only these can be aliased or infinite."""
        return np.flatnonzero(self.diagonal == 0)

    def value_and_pull(self, coefficients: Floats) -> tuple[float, Floats]:
        """The penalty, and half its gradient."""
        away = coefficients - self.center
        pull = self.matrix @ away
        return float(away @ pull), pull

    def added_to(self, gram: Floats) -> Floats:
        return np.asarray(gram + self.matrix.toarray())
