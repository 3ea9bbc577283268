"""Judging labels: which neighbours vote, and fitting the model that weighs them, on a sample."""

from typing import NamedTuple

import numpy as np

from kleor_dist.query.auditing import label_model
from kleor_dist.query.auditing.closeness import NEAREST
from kleor_dist.query.auditing.discriminants import Discriminants
from kleor_dist.query.auditing.label_model import LabelModel, Opinion, VoteModel
from kleor_dist.query.auditing.passes import Searchable, Searched, Wanted, sample_of

_VOTERS, _MANY_CASES = 20, 2**18  # Among more, half as many vote, to keep the search quick.
_FITTED_CASES, _LEAST_OF_A_CLASS = 2**15, 16  # for the discriminants
_SEARCHED_CASES, _SIGNAL_VALUES = 2**13, 2**20  # for the model


class Judge(NamedTuple):
    wanted: Wanted
    numbers: np.ndarray  # each row's class, or -1
    sizes: np.ndarray  # of the classes
    near: float  # the distance of duplicates
    model: LabelModel | VoteModel | None = None  # None until it is fitted

    @classmethod
    def fit(cls, cases: Searchable, numbers: np.ndarray, near: float) -> "Judge":
        labelled = np.flatnonzero(numbers >= 0)
        sizes = np.bincount(numbers[labelled])
        wanted, most = Wanted(_VOTERS if len(labelled) <= _MANY_CASES else NEAREST), _SEARCHED_CASES
        if label_model.can_be_fitted(sizes):
            wanted = wanted._replace(discriminants=_discriminants(cases, labelled, numbers, sizes))
            most = min(most, _SIGNAL_VALUES // len(sizes))
        judge, searched = cls(wanted, numbers, sizes, near), sample_of(labelled, most)
        blocks = sorted(cases.search(searched, wanted), key=lambda found: found.rows[0])
        if wanted.discriminants:
            signals = np.concatenate([judge._signals(found) for found in blocks])
            return judge._replace(model=LabelModel.fit(signals, numbers[searched]))
        voters = np.concatenate([judge._voters(found) for found in blocks])
        distances = np.concatenate([found.distances for found in blocks])
        return judge._replace(model=VoteModel.fit(voters, distances, numbers[searched]))

    def opinion_of(self, found: Searched) -> Opinion:
        assert self.model is not None
        labels = self.numbers[found.rows]
        if isinstance(self.model, VoteModel):
            return self.model.judge(self._voters(found), found.distances, labels)
        return self.model.judge(self._signals(found), labels)

    def _signals(self, found: Searched) -> np.ndarray:
        assert found.scores is not None
        return label_model.signals_of(found.scores, self._voters(found), self.sizes)

    def _voters(self, found: Searched) -> np.ndarray:
        """Each neighbour's class, or -1 if it has no vote.

        A duplicate has none, since a copied case brings its label along, right or wrong. But where
        most neighbours are that near, as in a coarse table, they are all the evidence there is.
        """
        classes, is_duplicate = found.classes_in(self.numbers), found.distances <= self.near
        are_few = 2 * is_duplicate.sum(axis=1) <= (classes >= 0).sum(axis=1)
        return np.where(is_duplicate & are_few[:, None], -1, classes)


def _discriminants(
    cases: Searchable, labelled: np.ndarray, numbers: np.ndarray, sizes: np.ndarray
) -> Discriminants:
    is_rare = sizes * _FITTED_CASES < _LEAST_OF_A_CLASS * len(labelled)
    rare = sample_of(labelled[is_rare[numbers[labelled]]], _FITTED_CASES // 2)
    fitted = np.union1d(sample_of(labelled, _FITTED_CASES), rare)
    return Discriminants.fit(cases.points(fitted), numbers[fitted], len(sizes))
