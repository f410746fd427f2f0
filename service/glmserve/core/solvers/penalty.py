"""A quadratic penalty on the coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from glmserve.core.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Penalty:
    """‖root·coefficients - aim‖², in conditioned coefficients, is added to the deviance."""

    root: sparse.csr_array
    aim: Floats | float = 0.0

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
        away = self.root @ coefficients - self.aim
        return float(away @ away), self._transposed @ away

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return sparse.csr_array(self.root.T)

    def __add__(self, other: "Penalty") -> "Penalty":
        aims = [np.broadcast_to(own.aim, own.root.shape[0]) for own in (self, other)]
        return Penalty(sparse.csr_array(sparse.vstack([self.root, other.root])), np.concatenate(aims))

    def added_to(self, gram: Floats) -> Floats:
        return np.asarray(gram + self.matrix.toarray())
