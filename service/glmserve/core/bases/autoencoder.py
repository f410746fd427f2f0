"""The code layer of a small autoencoder: coordinates along a curved surface that the inputs lie near.

Trained from random weights, so small a network folds a helix back on itself. So each training starts from a layout of
the rows, and a weak pull towards that layout keeps the code evenly spaced, which reconstruction alone does not ask for.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy
from pydantic import Field
from scipy.sparse import csr_array

from glmserve.core import graph
from glmserve.core.arrays import Array, Floats
from glmserve.core.bases.base import Basis, Form, require
from glmserve.core.bases.centers import standardized
from glmserve.core.bases.pca import ReductionSpec
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value

_HIDDEN_UNITS = 24
_SAMPLE_ROWS = 1000
# Steps per standard deviation. Training magnifies the last digit, so it sees inputs rounded to this grid.
_GRID = 2**12
# The network sees this many principal components beyond the size of its code, however many inputs there are.
_SPARE_DIRECTIONS = 24
_NEIGHBOURS = 8
_LANDMARKS = 64
_PULL = 0.05
_DECAY = 1e-5
_MOST_STEPS = 300
# Larger networks get fewer steps: at most this many, times the number of weights.
_MOST_WORK = 400_000


class Autoencoder(Basis):
    """The encoder alone. Each row of `hidden` weighs (1, inputs), and each of `output` (1, inputs, hidden units)."""

    kind: Literal["autoencoder"] = "autoencoder"
    means: list[float]
    scales: list[float]
    hidden: list[list[float]]
    output: list[list[float]]
    training_rows: int
    variance_explained: float

    @property
    def size(self) -> int:
        return len(self.output)

    @cached_property
    def _encoder(self) -> "_Network":
        return _Network(np.array(self.hidden), np.array(self.output))

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Floats:
        return self._encoder((np.array(inputs) - np.array(self.means)[:, None]) / np.array(self.scales)[:, None])

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        affine = [
            graph.ONE,
            *((x.node - mean) / scale for x, mean, scale in zip(inputs, self.means, self.scales, strict=True)),
        ]
        features = affine + [graph.tanh(graph.dot(unit, affine)) for unit in self.hidden]
        return [Described(self.size, features, by_piece=lambda weights: (self._encoder.output.T @ weights)[None])]

    def checked_size(self) -> int:
        require(len(self.means) == len(self.scales) == len(self.inputs), "an autoencoder needs a scale for each input")
        return self.size

    def learned(self) -> dict[str, Any]:
        shown = self.model_dump(include={"means", "scales", "training_rows", "variance_explained"})
        return {**shown, "hidden_units": len(self.hidden)}


class AutoencoderSpec(ReductionSpec):
    """The code layer of a small autoencoder, trained on the standardised inputs."""

    type: Literal["autoencoder"]
    seed: int = Field(0, ge=0, lt=2**63)
    """Chooses the starting weights and, of many rows, those to train on."""

    def learn(self, frame: Frame, frequency: Floats | None) -> Autoencoder:
        n_inputs = len(self.inputs)
        # A stored weight is a Python float and then JSON text, about ten times the size of one in an array.
        self.admit(frame, 8 * n_inputs * (4 * _SAMPLE_ROWS + 10 * (self.components + _HIDDEN_UNITS)))
        points, means, scales = standardized(np.array([frame.numbers(name) for name in self.inputs]), frequency)
        points /= scales[:, None]
        rng = np.random.default_rng(self.seed)
        sample, shares = _sample(points, frequency, rng)
        encoder, explained = _learn_encoder(sample, shares, self.components, rng)
        return Autoencoder(
            inputs=self.inputs,
            means=means.tolist(),
            scales=scales.tolist(),
            hidden=encoder.hidden.tolist(),
            output=encoder.output.tolist(),
            training_rows=len(shares),
            variance_explained=explained,
        )


class _Network(NamedTuple):
    """A linear map plus one layer of tanh units. Like every matrix here, its inputs have one column for each row."""

    hidden: Floats
    output: Floats

    def __call__(self, points: Floats) -> Floats:
        return self.output @ self.features(points)

    def features(self, points: Floats) -> Floats:
        affine = np.vstack([np.ones(points.shape[1]), points])
        return np.vstack([affine, np.tanh(self.hidden @ affine)])

    def backward(self, features: Floats, slope: Floats) -> tuple["_Network", Floats]:
        """From a loss's gradient in the outputs, its gradients in the weights and in the inputs."""
        split = self.hidden.shape[1]
        by_feature = self.output.T @ slope
        by_unit = by_feature[split:] * (1 - features[split:] ** 2)
        by_input = by_feature[1:split] + self.hidden[:, 1:].T @ by_unit
        return _Network(by_unit @ features[:split].T, slope @ features.T), by_input


def _sample(points: Floats, frequency: Floats | None, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Distinct rounded rows and their shares of the data. A hash of its values, not its place, orders each row."""
    np.rint(np.nan_to_num(points, copy=False, posinf=0, neginf=0) * _GRID, out=points)
    keys = np.zeros(points.shape[1], np.uint64)
    for values in points:
        keys += values.astype(np.int64).view(np.uint64)
        keys *= rng.integers(2**64, dtype=np.uint64) | np.uint64(1)
        keys ^= keys >> np.uint64(32)
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    counts = np.add.reduceat(np.ones(len(keys)) if frequency is None else frequency[order], starts)
    rows, counts = order[starts][counts > 0], counts[counts > 0]
    if len(rows) > _SAMPLE_ROWS:
        marks = (np.arange(_SAMPLE_ROWS) + 0.5) * counts.sum() / _SAMPLE_ROWS
        chosen, counts = np.unique(np.searchsorted(np.cumsum(counts), marks), return_counts=True)
        rows = rows[chosen]
    # Adding zero turns -0 into 0, whose sign would otherwise steer the SVD.
    return points[:, rows] / _GRID + 0.0, counts / counts.sum()


def _learn_encoder(sample: Floats, shares: Floats, size: int, rng: np.random.Generator) -> tuple[_Network, float]:
    """An encoder with a standardised code, and the share of the sample's variance that its decoder restores."""
    n_inputs = len(sample)
    hidden, output = np.zeros((_HIDDEN_UNITS, 1 + n_inputs)), np.zeros((size, 1 + n_inputs + _HIDDEN_UNITS))
    center = sample @ shares
    axes, spreads = _principal_axes(sample, shares, size + _SPARE_DIRECTIONS)
    # A direction that holds only rounding is dropped. Components beyond the rest stay zero, so they are aliased.
    axes, spreads = axes[spreads > 1 / _GRID], spreads[spreads > 1 / _GRID]
    size = min(size, len(axes))
    if size == 0:
        return _Network(hidden, output), 1.0
    projection = axes / spreads[0]
    points = projection @ (sample - center[:, None])

    layouts = [points[:size]]
    if size < len(points) and size < _LANDMARKS // 2:
        layouts.append(_unrolled(points, shares, size, rng))
    trained = [_train(points, shares, _unit(layout, shares), rng) for layout in layouts]
    encoder, error = min(trained, key=lambda result: result[1])

    _, mean, spread = _moments(encoder(points), shares)
    encoder.output[:, 0] -= mean
    encoder.output[:] /= spread[:, None]
    # The projection joins the weights, so that the stored encoder reads the standardised inputs themselves.
    affine = np.vstack([np.eye(1, 1 + n_inputs), np.column_stack([-projection @ center, projection])])
    output[:size] = np.hstack([encoder.output[:, : len(affine)] @ affine, encoder.output[:, len(affine) :]])
    restored = spreads @ spreads - error * spreads[0] ** 2
    total = ((sample - center[:, None]) ** 2 @ shares).sum()
    return _Network(encoder.hidden @ affine, output), float(restored / total)


def _moments(values: Floats, shares: Floats) -> tuple[Floats, Floats, Floats]:
    """The values less their means, those means, and the standard deviations (1 if constant)."""
    means = values @ shares
    centred = values - means[:, None]
    spreads = np.sqrt(centred**2 @ shares)
    return centred, means, np.where(spreads > 0, spreads, 1.0)


def _unit(values: Floats, shares: Floats) -> Floats:
    centred, _, spreads = _moments(values, shares)
    return centred / spreads[:, None]


def _principal_axes(points: Floats, shares: Floats, count: int) -> tuple[Floats, Floats]:
    """At most `count` leading directions, one a row, and the standard deviation along each."""
    weighted = (points - (points @ shares)[:, None]) * np.sqrt(shares)
    if len(points) > len(shares):
        # With many inputs the rows' Gram matrix is the small one.
        weighted = weighted @ np.linalg.eigh(weighted.T @ weighted)[1][:, -count:]
    axes, spreads, _ = np.linalg.svd(weighted, full_matrices=False)
    return axes.T[:count], spreads[:count]


def _unrolled(points: Floats, shares: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Coordinates that follow distances along the data, from paths between neighbours to a few landmarks (Isomap)."""
    distances = scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(points.T))
    reach = np.sort(distances, axis=1)[:, min(_NEIGHBOURS, len(shares) - 1)]
    # The spanning tree bridges gaps, so that every path exists.
    linked = (distances <= reach[:, None]) | (scipy.sparse.csgraph.minimum_spanning_tree(distances).toarray() > 0)
    landmarks = rng.permutation(len(shares))[:_LANDMARKS]
    squares = scipy.sparse.csgraph.dijkstra(csr_array(distances * linked), directed=False, indices=landmarks) ** 2
    squares -= squares.mean(axis=0)
    layout: Floats = _principal_axes(squares, shares, size)[0] @ squares
    return layout


def _start(points: Floats, targets: Floats, shares: Floats, rng: np.random.Generator) -> _Network:
    """Random hidden units, each bending at one of the points, under an output layer fitted by ridge regression."""
    slopes = rng.normal(0, 1.2 / np.sqrt((points**2 @ shares).sum()), (_HIDDEN_UNITS, len(points)))
    bends = points[:, rng.choice(len(shares), _HIDDEN_UNITS, p=shares)]
    hidden = np.column_stack([-(slopes * bends.T).sum(axis=1), slopes])
    features = _Network(hidden, np.empty(0)).features(points)
    weighted = features * shares
    ridge = np.repeat([1e-9, 10 * _DECAY], [1 + len(points), _HIDDEN_UNITS])
    return _Network(hidden, np.linalg.solve(weighted @ features.T + np.diag(ridge), weighted @ targets.T).T)


def _train(points: Floats, shares: Floats, layout: Floats, rng: np.random.Generator) -> tuple[_Network, float]:
    """An encoder trained from a layout of the points, and the mean squared error of their reconstruction."""
    encoder = _start(points, layout, shares, rng)
    layers = [*encoder, *_start(encoder(points), points, shares, rng)]
    ends = np.cumsum([layer.size for layer in layers])

    def networks(weights: Floats) -> tuple[_Network, _Network]:
        parts = [weights[end - layer.size : end].reshape(layer.shape) for layer, end in zip(layers, ends, strict=True)]
        return _Network(*parts[:2]), _Network(*parts[2:])

    def loss(weights: Floats) -> tuple[float, Floats]:
        encoder, decoder = networks(weights)
        encoding = encoder.features(points)
        code = encoder.output @ encoding
        decoding = decoder.features(code)
        miss, drift = decoder.output @ decoding - points, code - layout
        by_decoder, by_code = decoder.backward(decoding, miss * shares)
        by_encoder, _ = encoder.backward(encoding, by_code + _PULL * drift * shares)
        value = (miss**2 @ shares).sum() + _PULL * (drift**2 @ shares).sum() + _DECAY * weights @ weights
        return value / 2, np.concatenate([*by_encoder, *by_decoder], axis=None) + _DECAY * weights

    steps = int(np.clip(_MOST_WORK // ends[-1], 1, _MOST_STEPS))
    result = scipy.optimize.minimize(
        loss, np.concatenate(layers, axis=None), jac=True, method="L-BFGS-B", options={"maxiter": steps}
    )
    encoder, decoder = networks(result.x)
    return encoder, float(((decoder(encoder(points)) - points) ** 2 @ shares).sum())
