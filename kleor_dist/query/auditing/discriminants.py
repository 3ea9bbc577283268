"""Two simple models that score each case's classes, without having seen its own label.

Fisher's discriminant, on points and their nearness to landmarks, follows bent boundaries where
cases are many. A logistic regression is the steadier where a class has few.
"""

from typing import NamedTuple

import numpy as np
import xxhash

from kleor_dist.arrays import read_only, spans
from kleor_dist.kernels.embedding import embed, embedded_width
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.sketches import norms_for
from kleor_dist.schema.predictions import probabilities_of

_FOLDS = 5
_MOST_AXES, _MOST_LANDMARKS, _CASES_FOR_A_LANDMARK = 1024, 512, 20
_SHRINKAGE = 0.02  # of the covariance, towards its mean variance
_REGRESSION_STEPS = 12
_BATCH_VALUES = 2**21


def points_of(metric: Metric, features: np.ndarray) -> np.ndarray:
    """Rows as plain vectors. Very wide ones are folded, with signs that keep their distances."""
    metric = metric._replace(columns=read_only(metric.columns))
    width = embedded_width(metric, features.shape[1])
    signs, points = np.random.default_rng(0).choice([-1.0, 1.0], width), []
    for span in spans(len(features), max(1, _BATCH_VALUES // width)):
        rows = read_only(features[span])
        found = embed(metric, rows, norms_for(metric, rows), width)
        if width > _MOST_AXES:
            padded = np.pad(found * signs, ((0, 0), (0, -width % _MOST_AXES)))
            found = padded.reshape(len(rows), -1, _MOST_AXES).sum(axis=1)
        points.append(found)
    return np.concatenate(points)


class _Expansion(NamedTuple):
    """Points beside their nearness to some landmark cases, so that boundaries can bend."""

    centre: np.ndarray
    spread: float
    landmarks: np.ndarray
    gain: float = 1.0

    def __call__(self, points: np.ndarray) -> np.ndarray:
        # Clipped, or one wild case would swamp the covariance.
        own = np.clip((points - self.centre) / self.spread, -30, 30).astype(np.float32)
        near = own @ (2 * self.landmarks.T)
        near -= (self.landmarks**2).sum(axis=1)
        near -= (own**2).sum(axis=1, keepdims=True)
        return np.hstack([own, self.gain * np.exp(np.minimum(near, 0, out=near), out=near)])


class Discriminants(NamedTuple):
    expansion: _Expansion
    weights: np.ndarray  # (folds, expanded axes, 2 * classes): Fisher's, and the regression's
    offsets: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, labels: np.ndarray, classes: int) -> "Discriminants":
        """On a sample, with its labels as class numbers."""
        expansion = _expansion_for(points)
        expanded, folds = expansion(points), _folds_of(points)
        mean, axes = expanded.mean(axis=0), points.shape[1]
        expanded -= mean
        parts = [_sums(expanded[folds == n], labels[folds == n], classes) for n in range(_FOLDS)]
        weights = np.zeros((_FOLDS, expanded.shape[1], 2, classes), np.float32)
        offsets = np.zeros((_FOLDS, 2, classes), np.float32)
        for fold in range(_FOLDS):
            others = zip(*parts[:fold], *parts[fold + 1 :], strict=True)
            fitted = folds != fold
            weights[fold, :, 0], offsets[fold, 0] = _fisher(*(np.sum(e, axis=0) for e in others))
            weights[fold, :axes, 1], offsets[fold, 1] = _regression(
                expanded[fitted, :axes], labels[fitted], classes
            )
        offsets -= np.tensordot(weights, mean, axes=(1, 0))
        return cls(expansion, weights.reshape(*weights.shape[:2], -1), offsets.reshape(_FOLDS, -1))

    def scores(self, points: np.ndarray) -> np.ndarray:
        """(cases, 2, classes), each by the fold that was fitted without it."""
        folds = _folds_of(points)
        scores = np.empty((len(points), self.offsets.shape[1]), np.float32)
        for fold in range(_FOLDS):
            own = folds == fold
            scores[own] = self.expansion(points[own]) @ self.weights[fold] + self.offsets[fold]
        return scores.reshape(len(points), 2, -1)


def _folds_of(points: np.ndarray) -> np.ndarray:
    """By a hash of the point, so that no model has seen the label of a case's copy either."""
    hashes = map(xxhash.xxh3_64_intdigest, np.ascontiguousarray(points))
    return np.fromiter(hashes, np.uint64, len(points)) % _FOLDS


def _expansion_for(points: np.ndarray) -> _Expansion:
    some = points[:: -(-len(points) // 4096)]
    centre = np.median(some, axis=0)
    lengths = np.linalg.norm(some - centre, axis=1)
    plain = _Expansion(
        centre, np.median(lengths) or lengths.max() or 1.0, np.empty((0, len(centre)), np.float32)
    )
    count = min(_MOST_LANDMARKS, len(points) // _CASES_FOR_A_LANDMARK)
    chosen = np.random.default_rng(0).choice(len(points), count, replace=False)
    expansion = plain._replace(landmarks=plain(points[chosen]))
    variance = float(expansion(some)[:, len(centre) :].var(axis=0).sum())
    return expansion._replace(gain=(variance + 1e-9) ** -0.5)  # The two halves then vary alike.


def _sums(points: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, ...]:
    members = (labels == np.arange(classes)[:, None]).astype(np.float32)
    return tuple(
        each.astype(float) for each in (points.T @ points, members @ points, members.sum(axis=1))
    )


def _fisher(
    products: np.ndarray, totals: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and offsets, from `_sums`."""
    means = totals / (counts[:, None] + 1)
    within = (products - (means.T * counts) @ means) / max(1, counts.sum())
    ridge = _SHRINKAGE * np.trace(within) / len(within) + 1e-9
    weights = np.linalg.solve(within + ridge * np.eye(len(within)), means.T)
    return weights, -(means.T * weights).sum(axis=0) / 2


def _regression(
    points: np.ndarray, labels: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and offsets, with a penalty of half their squares.

    Newton's steps, as if every case bent a class's loss alike; so one eigenbasis serves them all.
    """
    points = np.hstack([points, np.ones((len(points), 1), np.float32)])
    variances, axes = np.linalg.eigh(points.T @ points)
    weights = np.zeros((points.shape[1], classes), np.float32)
    own = np.arange(len(labels)), labels
    priors = np.log(np.bincount(labels, minlength=classes) + 1, dtype=np.float32)
    step: np.ndarray
    best, least, step = weights, np.inf, np.zeros_like(weights)
    for _ in range(_REGRESSION_STEPS):
        chances = probabilities_of(points @ weights + priors)
        if (loss := (weights**2).sum() / 2 - np.log(chances[own] + 1e-30).sum()) < least:
            best, least = weights, loss
            bends = (chances * (1 - chances)).sum(axis=0) / max(1, len(labels))
            chances[own] -= 1
            slopes = axes.T @ (points.T @ chances + weights)
            step = axes @ (slopes / (np.maximum(variances, 0)[:, None] * bends + 1))
        else:
            step = step / 2
        weights = np.asarray(best - step, np.float32)
    return best[:-1], best[-1] + priors
