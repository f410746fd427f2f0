"""Where to cut a number into bands."""

from typing import Literal

import numpy as np

from glmserve.core.arrays import Floats, Ints

Side = Literal["left", "right"]


def band_of(x: Floats, breaks: list[float], closed: Side) -> Ints:
    return np.searchsorted(breaks, x, side="right" if closed == "left" else "left")


def quantile_breaks(x: Floats, n_bands: int, frequency: Floats | None, closed: Side) -> Floats:
    """Each is a value of x. Ties can make them fewer."""
    sign = -1 if closed == "left" else 1
    points = np.quantile(sign * x, np.arange(1, n_bands) / n_bands, method="inverted_cdf", weights=frequency)
    return np.asarray(np.unique(sign * points[points < (sign * x).max()]) + 0.0)


def short_breaks(points: Floats, x: Floats, closed: Side) -> list[float]:
    """Each moved to the number of fewest digits, near it, that leaves every row in its band."""
    values, side = np.unique(x), "left" if closed == "left" else "right"
    reach = np.diff(np.unique([values[0], *points, values[-1]])).min(initial=np.ptp(values)) / 100

    def shortened(point: float) -> float:
        place = np.searchsorted(values, point, side)  # type: ignore[call-overload]
        if float(f"{point:.6g}") == point:
            return point
        for digits in range(1, 16):
            unit = 10.0 ** (np.floor(np.log10(abs(point))) + 1 - digits)
            for near in (float(f"{point + shift * unit:.{digits}g}") for shift in (0, -0.5, 0.5)):
                if abs(near - point) <= reach and np.searchsorted(values, near, side) == place:  # type: ignore[call-overload]
                    return near
        return point

    return [shortened(point) for point in points.tolist()]
