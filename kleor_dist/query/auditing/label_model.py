"""How likely each label is to be right, from neighbours' votes and the discriminants' scores.

A case's true class follows a softmax of those signals and the classes' sizes, and its label follows
a table of confusions. Both are fitted to the labels themselves, by expectation-maximisation, so
the data decides how much each signal counts.
"""

from typing import NamedTuple

import numpy as np

from kleor_dist.schema.predictions import probabilities_of

# With more classes, or fewer cases in all or for each class, the votes decide alone.
MOST_CLASSES, _LEAST_CASES, _LEAST_FOR_A_CLASS = 1024, 50, 3
_RANK_OFFSET = 5  # A neighbour's vote weighs 1 / (its rank + this).
_LEAST_VOTE = 0.02
_FIRST_WEIGHTS, _FIRST_NOISE = np.array([0.2, 0.4, 0.5, 0.0]), 0.1
_ROUNDS = 30
# Each confusion is drawn towards an even spread of errors, as if by so many more cases.
_EVEN_CASES = 25
_KINSHIP_STEPS, _LEAST_PAIRS, _LEAST_KINSHIP = 256, 32, 1e-6
_FULL_KINSHIP = 0.25  # of the highest; from there on a vote counts in full


class Opinion(NamedTuple):
    scores: np.ndarray  # the probability that the label is right; NaN without one
    rivals: np.ndarray  # the likeliest class but for the label


def can_be_fitted(sizes: np.ndarray) -> bool:
    return bool(
        len(sizes) <= MOST_CLASSES
        and sizes.sum() >= max(_LEAST_CASES, _LEAST_FOR_A_CLASS * len(sizes))
    )


def signals_of(
    discriminant_scores: np.ndarray, voters: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """(cases, 4, classes). `voters` has each neighbour's class, nearest first, or -1."""
    count, _, classes = discriminant_scores.shape
    places = (np.arange(count)[:, None] * classes + np.maximum(voters, 0)).ravel()
    shares = np.bincount(places, _weights_of(voters).ravel(), count * classes).astype(np.float32)
    votes = np.log(shares + _LEAST_VOTE).reshape(count, 1, classes)
    priors = np.broadcast_to(np.log(sizes, dtype=np.float32), votes.shape)
    return np.concatenate([discriminant_scores, votes, priors], axis=1)


class LabelModel(NamedTuple):
    weights: np.ndarray  # of the signals
    confusions: np.ndarray  # [true class, label]: its probability

    @classmethod
    def fit(cls, signals: np.ndarray, labels: np.ndarray) -> "LabelModel":
        classes = signals.shape[2]
        signals = (signals - signals.max(axis=2, keepdims=True)).astype(float)
        model = cls(_FIRST_WEIGHTS, _even(_FIRST_NOISE, classes))
        for _ in range(_ROUNDS):
            truths = model._truths(signals, labels)
            counts = np.zeros((classes, classes))
            np.add.at(counts.T, labels, truths)
            noise = np.clip(1 - np.trace(counts) / len(labels), 1e-6, 0.9 - 1 / classes)
            counts += _EVEN_CASES * classes * _even(noise, classes)
            weights = _improved(model.weights, signals, truths)
            model = cls(weights, counts / counts.sum(axis=1, keepdims=True))
        return model

    def judge(self, signals: np.ndarray, labels: np.ndarray) -> Opinion:
        """A label of -1 is none."""
        truths, labelled = self._truths(signals, labels), np.flatnonzero(labels >= 0)
        scores = np.full(len(labels), np.nan)
        scores[labelled] = truths[labelled, labels[labelled]]
        truths[labelled, labels[labelled]] = -1
        return Opinion(scores, truths.argmax(axis=1))

    def _truths(self, signals: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The probability of each true class, given the label too."""
        told = np.where(labels[:, None] < 0, 0, np.log(self.confusions.T[labels]))
        return probabilities_of(self.weights @ signals + told)


class VoteModel(NamedTuple):
    """The label's votes against its strongest rival's. It needs no array as wide as the classes.

    A small class runs out after a few neighbours, and the rest are strangers. So a vote also weighs
    by kinship: how often two cases at that distance share a label.
    """

    distances: np.ndarray  # ascending
    kinships: np.ndarray  # of the pairs from each of those on; at most 1

    @classmethod
    def fit(cls, voters: np.ndarray, distances: np.ndarray, labels: np.ndarray) -> "VoteModel":
        if not (voting := voters >= 0).any():
            return cls(np.zeros(1), np.ones(1))
        order = np.argsort(distances[voting], kind="stable")
        agree = (voters == labels[:, None])[voting][order]
        starts = np.arange(0, len(agree), max(_LEAST_PAIRS, len(agree) // _KINSHIP_STEPS))
        shares = np.add.reduceat(agree, starts) / np.diff(starts, append=len(agree))
        kinships = np.clip(shares / (_FULL_KINSHIP * shares.max() or 1), _LEAST_KINSHIP, 1)
        return cls(distances[voting][order][starts], kinships)

    def judge(self, voters: np.ndarray, distances: np.ndarray, labels: np.ndarray) -> Opinion:
        steps = np.minimum(self.distances.searchsorted(distances), len(self.distances) - 1)
        by_rank, is_own = _weights_of(voters) ** 2, voters == labels[:, None]
        weights = by_rank * self.kinships[steps]
        totals = np.einsum("nij,nj->ni", voters[:, :, None] == voters[:, None], weights * ~is_own)
        own = (weights * is_own).sum(axis=1) + by_rank.max(axis=1)  # The label has a vote too.
        rivals = np.take_along_axis(voters, totals.argmax(axis=1)[:, None], axis=1)[:, 0]
        scores = 1 / (1 + (totals.max(axis=1) / own) ** 4)
        return Opinion(np.where(labels < 0, np.nan, scores), rivals)


def _weights_of(voters: np.ndarray) -> np.ndarray:
    ranks = np.cumsum(voters >= 0, axis=1) - 1
    weights = (voters >= 0) / (ranks + _RANK_OFFSET)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _even(noise: float, classes: int) -> np.ndarray:
    return np.where(np.eye(classes, dtype=bool), 1 - noise, noise / (classes - 1))


def _improved(weights: np.ndarray, signals: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """By a step of Newton's method, halved until it helps. Few cases move them little."""

    def loss(tried: np.ndarray) -> float:
        chances = np.maximum(probabilities_of(tried @ signals), 1e-300)
        return float(((tried - _FIRST_WEIGHTS) ** 2).sum() - (truths * np.log(chances)).sum())

    chances = probabilities_of(weights @ signals)
    centred = signals - signals @ chances[:, :, None]
    slope = (centred @ truths[:, :, None]).sum(axis=0)[:, 0] - 2 * (weights - _FIRST_WEIGHTS)
    curvature = np.tensordot(centred * chances[:, None], centred, axes=([0, 2], [0, 2]))
    step, present = np.linalg.solve(curvature + 2 * np.eye(len(weights)), slope), loss(weights)
    return next((w for n in range(12) if loss(w := weights + step / 2**n) < present), weights)
