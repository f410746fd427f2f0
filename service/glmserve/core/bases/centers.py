"""Where to put the centres of bumps and the knots of tents."""

import heapq

import numpy as np
import scipy

from glmserve.core.arrays import Floats, Ints


def evenly(low: float, high: float, count: int) -> Floats:
    return np.linspace(low, high, count) if count > 1 else np.array([low / 2 + high / 2])


def standardized(points: Floats, frequency: Floats | None) -> tuple[Floats, Floats, Floats]:
    """Points (inputs by rows) less their means, those means, and the sample standard deviations (1 if constant)."""
    first = points[:, :1]
    means = first[:, 0] + np.average(points - first, axis=1, weights=frequency)
    centred = points - means[:, None]
    n_rows = points.shape[1] if frequency is None else frequency.sum()
    spreads = np.sqrt(np.average(centred**2, axis=1, weights=frequency) * n_rows / max(n_rows - 1, 1))
    if not np.isfinite(spreads).all():
        raise OverflowError
    return centred, means, np.where(spreads > 0, spreads, 1.0)


def following_the_data(points: Floats, frequency: Floats | None, count: int) -> Floats:
    """Centres (one a row) for points given as inputs by rows: the means of cells, made by halving the widest cell.

    Unlike k-means this needs no random start, so the order of the rows plays no part.
    """
    cells: list[tuple[float, int, int, Floats, Floats, Floats]] = []

    def add(members: Floats, weights: Floats, serial: int) -> None:
        center = members @ weights / weights.sum()
        scatter = (members - center[:, None]) ** 2 @ weights
        # Scaled inputs tie at the first cut; rounding keeps the choice from depending on the last digit.
        axis = int(np.argmax(scatter > scatter.max() * (1 - 1e-9)))
        heapq.heappush(cells, (-float(f"{scatter.sum():.9e}"), serial, axis, center, members, weights))

    add(points, np.ones(points.shape[1]) if frequency is None else frequency, 0)
    while len(cells) < count:
        _, _, axis, center, members, weights = cells[0]
        upper = members[axis] > center[axis] + 1e-9
        if not upper.any():
            break
        heapq.heappop(cells)
        serial = 2 * len(cells) + 1
        sides: list[Ints] = [np.flatnonzero(~upper), np.flatnonzero(upper)]
        for offset, side in enumerate(sides):
            add(members.take(side, axis=1), weights[side], serial + offset)
    return np.array([cell[3] for cell in sorted(cells, key=lambda cell: cell[1])])


def spacing(centers: Floats) -> float:
    """The mean gap between centres on a line, or in a space the mean distance to the two nearest. 0 for one centre."""
    distinct = np.unique(centers, axis=0)
    if len(distinct) < 2:
        return 0.0
    if distinct.shape[1] == 1:
        return float(np.ptp(distinct)) / (len(distinct) - 1)
    distances, _ = scipy.spatial.KDTree(distinct).query(distinct, k=min(3, len(distinct)))
    return float(np.asarray(distances)[:, 1:].mean())
