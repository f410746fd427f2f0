"""The type of an array in a record that is stored."""

from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, ValidationInfo

from glmserve.core.arrays import Floats


def _array(value: Any, info: ValidationInfo) -> Any:
    """A stored model refers to its arrays, and gives the validator a function that fetches them."""
    return value if isinstance(value, np.ndarray) or info.context is None else info.context(value)


Matrix = Annotated[Floats, PlainValidator(_array)]
