"""What counts as very near and very far among some cases: duplicates, and outliers."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.distance_names import COSINE

NEAREST = 10  # neighbours, whose distances decide both
LINKS = 4  # earlier near-duplicates that a case keeps, as candidates for its group
_NEAR_SHARE = 0.5  # of the distance to the nearest case
_DENSE = 0.1  # of the cases
_CHANCE = 1e-3  # that an unrelated case lies so near
_FENCE = 3  # interquartile ranges, as in Tukey's "far out"


class Scale(NamedTuple):
    near: float  # A case within this of another is its near-duplicate.
    usual: float  # the median of the cases' mean distances to their nearest
    far: float  # A case whose mean is beyond this is an outlier.

    @classmethod
    def of(cls, distances: np.ndarray, power: float) -> "Scale":
        """From a sample's distances to their nearest others, which are infinite where they end."""
        means = mean_distances(distances)
        lower, usual, upper = np.quantile(
            means[means > 0] if means.any() else 1.0, [0.25, 0.5, 0.75]
        )
        far = max(upper + _FENCE * (upper - lower), 1.5 * usual)
        whole = distances[np.isfinite(distances[:, NEAREST - 1]) & (distances[:, 0] > 0)]
        if not len(whole):
            return cls(0.0, usual, far)
        # Twice the neighbours lie within 2 ** (1 / dimension) times the distance. In few
        # dimensions, cases are often very near by chance.
        doubling = np.median(whole[:, NEAREST - 1] / whole[:, NEAREST // 2 - 1])
        most = (
            _NEAR_SHARE**2 if power == COSINE else _NEAR_SHARE
        )  # Cosine goes as a length squared.
        share = min(most, doubling ** np.log2(_CHANCE))
        # As in the denser parts, since many a table has some cases far closer than the rest.
        farthest = whole[:, NEAREST - 1]
        nearest = np.quantile(farthest, _DENSE) * np.median(whole[:, 0] / farthest)
        return cls(float(share * nearest), usual, far)

    def outlier_scores(self, distances: np.ndarray) -> np.ndarray:
        """1 among copies, 0.5 for a usual case, and towards 0 for one that is far from all."""
        return np.asarray(self.usual / (self.usual + mean_distances(distances)))

    @property
    def outlier_limit(self) -> float:
        """The score below which a case is an outlier."""
        return self.usual / (self.usual + self.far)


def mean_distances(distances: np.ndarray) -> np.ndarray:
    nearest = distances[:, :NEAREST]
    found = np.isfinite(nearest)
    return np.asarray(nearest.sum(axis=1, where=found) / np.maximum(1, found.sum(axis=1)))


def links_of(
    rows: np.ndarray, neighbours: np.ndarray, distances: np.ndarray, near: float
) -> np.ndarray:
    """For each case that has earlier near-duplicates: its row, and then the lowest of theirs.

    An exact copy has only its original, given as -2 less its row. -1 fills a line.
    """
    none = np.iinfo(np.int64).max
    earlier = np.where((distances <= near) & (neighbours < rows[:, None]), neighbours, none)
    linked = np.flatnonzero((earlier < none).any(axis=1))
    links = np.sort(earlier[linked], axis=1)[:, :LINKS]
    links[links == none] = -1
    is_copy = (distances[linked, 0] == 0) & (earlier[linked, 0] < none)
    links[is_copy] = -1
    links[is_copy, 0] = -2 - neighbours[linked[is_copy], 0]
    return np.column_stack([rows[linked], links])


def keepers_of(links: np.ndarray) -> dict[int, int]:
    """For each row that is in a group of duplicates, the row to keep.

    A case joins only a keeper that it is itself near, so no chain of small steps makes a group.
    """
    keepers: dict[int, int] = {}
    for row, *earlier in links[np.argsort(links[:, 0])].tolist():
        if earlier[0] < -1:
            keepers[row] = keepers.setdefault(-2 - earlier[0], -2 - earlier[0])
        elif kept := [each for each in earlier if each >= 0 and keepers.get(each, each) == each]:
            keepers[row] = keepers[kept[0]] = kept[0]
    return keepers
