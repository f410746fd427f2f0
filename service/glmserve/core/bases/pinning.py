"""Completes a basis of storage format 1, which left some of its arrays to be worked out again at each loading."""

from typing import Any

import numpy as np

from glmserve.core.bases.base import require
from glmserve.core.bases.smooth import Margin, Smooth
from glmserve.core.bases.splines import Spline


def pinned(basis: dict[str, Any]) -> dict[str, Any]:
    """The same basis with those arrays, as this processor works them out. Other kinds of basis come back unchanged.

    The basis may come from an import, so its knots are checked first. Any fault raises ValueError.
    """
    require(isinstance(basis, dict), "a basis must be an object")
    with np.errstate(all="ignore"):  # a learned basis refuses any number that has overflowed
        if basis.get("kind") == "spline":
            return _pinned_spline(basis).model_dump()
        if basis.get("kind") == "smooth":
            return _pinned_smooth(basis).model_dump()
    return basis


def _pinned_spline(basis: dict[str, Any]) -> Spline:
    draft = Spline.model_validate({**basis, "reflections": []}, extra="forbid")
    draft.check_knots()
    return draft.with_reflections()


def _pinned_smooth(basis: dict[str, Any]) -> Smooth:
    draft = Smooth.model_validate({**basis, "margins": []}, extra="forbid")
    draft.check_knots()
    margins = [Margin.of(np.array(knots), draft.period is not None) for knots in draft.knots]
    return draft.model_copy(update={"margins": margins})
