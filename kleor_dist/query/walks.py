"""Walking from queries towards real cases, a column at a time, to see what a model makes of it.

A query's *donors* are itself (number 0), its nearest unlike cases, and last its semi-factual.
A *hybrid* has, for each column, the number of the donor whose value it takes. Classes are numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kleor_dist.models.classifiers.predicting import Scoring

MOST_CHANGES = 20
MOST_TRIED = 32  # columns at each step of a walk: those that differ the most
_EVEN_IF_CHANGES = 3


class Walked(NamedTuple):
    """For each query. A hybrid of zeros means that none was found."""

    agrees: np.ndarray  # The model gives the query itself its class; or else nothing was found.
    even_ifs: np.ndarray  # hybrids that keep that class
    flips: np.ndarray  # hybrids that do not
    flipped_to: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Walker:
    judge: Callable[[np.ndarray, np.ndarray], Scoring]  # takes queries' numbers, and their hybrids
    classes: np.ndarray  # (queries, donors), with -1 for a donor that was not found
    values: np.ndarray  # (queries, donors, columns) as numbers, with NaN for missing
    gaps: np.ndarray  # likewise, from the query; 0 only where the values are the same
    forced: np.ndarray  # (queries, columns) where the query's own value breaks a constraint
    aimed: bool  # A flip counts only if it reaches the donor's class.

    def walk(self, *, with_even_if: bool) -> Walked:
        flips, flipped_to = self._shortest_flips()
        self._drop_needless_changes(flips, flipped_to)
        everyone, even_ifs = np.arange(len(flips)), np.zeros_like(flips)
        # The queries themselves come first, to spare the model a call of their own.
        options = [(everyone, even_ifs)]
        if with_even_if:
            options += [*self._towards_semi_factuals(), self._with_one_change_less(flips)]
            options.append(self._single_changes(np.flatnonzero(self.classes[:, -1] < 0), 1))
        queries, hybrids = map(np.concatenate, zip(*options, strict=True))
        stays = self._classes_of(queries, hybrids) == self.classes[queries, 0]
        agrees = stays[everyone]
        _take_first(even_ifs, queries, hybrids, stays & hybrids.any(axis=1))
        if with_even_if:
            queries, hybrids = self._single_changes(
                np.flatnonzero(agrees & ~even_ifs.any(axis=1)), MOST_TRIED
            )
            stays = self._classes_of(queries, hybrids) == self.classes[queries, 0]
            _take_first(even_ifs, queries, hybrids, stays)
        even_ifs[~agrees] = flips[~agrees] = 0
        return Walked(agrees, even_ifs, flips, flipped_to)

    def _shortest_flips(self) -> tuple[np.ndarray, np.ndarray]:
        """All walks step together, and a query is done when the first of its walks flips."""
        flips, flipped_to = np.zeros(self.forced.shape, np.int8), self.classes[:, 0].copy()
        queries, donors = np.nonzero(self.classes[:, 1:-1] >= 0)
        donors += 1
        hybrids, classes = self._start(queries, donors), self.classes[queries, 0]
        is_forced = hybrids.any(axis=1)
        classes[is_forced] = self._classes_of(queries[is_forced], hybrids[is_forced])
        # Walks that have made the same changes share a state, and so their trials.
        states = np.where(is_forced, len(flips) + np.arange(len(queries)), queries)
        for taken in range(MOST_CHANGES + 1):
            flipped = self._is_flip(queries, classes, self.classes[queries, donors])
            sizes = (self.gaps[queries, donors] * (hybrids > 0)).sum(axis=1)
            best = _first_of_each(queries, np.flatnonzero(flipped), sizes)
            flips[queries[best]], flipped_to[queries[best]] = hybrids[best], classes[best]
            choices = self._choices(queries, donors, hybrids)
            going = ~np.isin(queries, queries[best]) & choices.any(axis=1)
            if taken == MOST_CHANGES or not going.any():
                break
            queries, donors, hybrids = queries[going], donors[going], hybrids[going]
            states, classes = self._step(queries, donors, hybrids, states[going], choices[going])
        return flips, flipped_to

    def _step(
        self,
        queries: np.ndarray,
        donors: np.ndarray,
        hybrids: np.ndarray,
        states: np.ndarray,
        choices: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Make each walk's best change, in place. Gives the walks' new states and classes."""
        walks, columns = np.nonzero(choices)
        query, donor = queries[walks], donors[walks]
        values = self.values[query, :, columns]
        new = values[np.arange(len(walks)), donor, None]
        first_donor = ((values == new) | (np.isnan(values) & np.isnan(new))).argmax(axis=1)
        keys = (states[walks] * hybrids.shape[1] + columns) * values.shape[1] + first_donor
        _, tried, trial_of = np.unique(keys, return_index=True, return_inverse=True)
        trials = _changed(hybrids[walks[tried]], columns[tried], donor[tried])
        scoring = self.judge(query[tried], trials)

        own, wanted = self.classes[query, 0], self.classes[query, donor]
        if (scores := scoring.scores()) is None:
            leads = self._is_flip(query, scoring.classes_of(trial_of), wanted).astype(float)
        else:
            leads = _leads(scores[trial_of], own, wanted)
        best = _first_of_each(
            walks, np.arange(len(walks)), -self.gaps[query, donor, columns], -leads
        )
        hybrids[walks[best], columns[best]] = donor[best]
        chosen, states = np.unique(trial_of[best], return_inverse=True)
        return states, scoring.classes_of(chosen)[states]

    def _choices(
        self, queries: np.ndarray, donors: np.ndarray, hybrids: np.ndarray, most: int = MOST_TRIED
    ) -> np.ndarray:
        """The columns that each walk may change next. To lose a value is the last resort."""
        gaps = self.gaps[queries, donors] * (hybrids == 0)
        present = gaps * ~np.isnan(self.values[queries, donors])
        return _largest(np.where(present.any(axis=1, keepdims=True), present, gaps), most)

    def _drop_needless_changes(self, flips: np.ndarray, flipped_to: np.ndarray) -> None:
        unsettled = flips
        while unsettled.any():
            queries, hybrids = self._with_one_change_less(unsettled)
            classes = self._classes_of(queries, hybrids)
            flipped = self._is_flip(queries, classes, flipped_to[queries])
            best = _first_of_each(queries, np.flatnonzero(flipped))
            unsettled = np.zeros_like(flips)
            flips[queries[best]] = unsettled[queries[best]] = hybrids[best]
            flipped_to[queries[best]] = classes[best]

    def _with_one_change_less(self, hybrids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those that keep at least one, with their queries."""
        changed = hybrids > 0
        queries, columns = np.nonzero(changed & ~self.forced & (changed.sum(axis=1) > 1)[:, None])
        return queries, _changed(hybrids[queries], columns, 0)

    def _towards_semi_factuals(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """With its largest changes, and then with fewer of them."""
        queries, donor = np.flatnonzero(self.classes[:, -1] >= 0), self.classes.shape[1] - 1
        gaps = self.gaps[queries, donor] * ~np.isnan(self.values[queries, donor])
        return [
            (queries, (_largest(gaps, count) | self.forced[queries]) * np.int8(donor))
            for count in range(_EVEN_IF_CHANGES, 0, -1)
        ]

    def _single_changes(self, chosen: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """At most so many towards each donor, the largest first."""
        places, donors = np.nonzero(self.classes[chosen] >= 0)
        queries, start = chosen[places], self._start(chosen[places], donors)
        walks, columns = np.nonzero(self._choices(queries, donors, np.zeros_like(start), most))
        order = np.argsort(-self.gaps[queries[walks], donors[walks], columns], kind="stable")
        walks, columns = walks[order], columns[order]
        return queries[walks], _changed(start[walks], columns, donors[walks])

    def _start(self, queries: np.ndarray, donors: np.ndarray) -> np.ndarray:
        return np.asarray(self.forced[queries] * donors[:, None], np.int8)

    def _is_flip(self, queries: np.ndarray, classes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return np.asarray(classes == wanted if self.aimed else classes != self.classes[queries, 0])

    def _classes_of(self, queries: np.ndarray, hybrids: np.ndarray) -> np.ndarray:
        if not len(queries):
            return np.empty(0, np.int64)
        return self.judge(queries, hybrids).classes_of(np.arange(len(queries)))


def _leads(scores: np.ndarray, own: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """How far each row's score of the wanted class is ahead of all others."""
    if scores.shape[1] == 1:
        return np.asarray(scores[:, 0] * np.sign(wanted - own))
    is_wanted = np.arange(scores.shape[1]) == wanted[:, None]
    rivals = np.where(is_wanted, -np.inf, scores).max(axis=1)
    return np.asarray(np.where(is_wanted, scores, 0).sum(axis=1) - rivals)


def _changed(hybrids: np.ndarray, columns: np.ndarray, donors: np.ndarray | int) -> np.ndarray:
    """In place, so give it a copy."""
    hybrids[np.arange(len(hybrids)), columns] = donors
    return hybrids


def _largest(gaps: np.ndarray, count: int) -> np.ndarray:
    """Flags at most so many in each row, of those that are above 0."""
    chosen = gaps > 0
    if gaps.shape[1] > count:
        np.put_along_axis(
            chosen, np.argsort(-gaps, axis=1, kind="stable")[:, count:], False, axis=1
        )
    return chosen


def _first_of_each(groups: np.ndarray, among: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Of these positions, each group's first: by the last key, then the one before, and so on."""
    ordered = among[np.lexsort([among, *(key[among] for key in keys)])]
    return np.asarray(ordered[np.unique(groups[ordered], return_index=True)[1]])


def _take_first(
    found: np.ndarray, queries: np.ndarray, hybrids: np.ndarray, fit: np.ndarray
) -> None:
    best = _first_of_each(queries, np.flatnonzero(fit))
    found[queries[best]] = hybrids[best]
