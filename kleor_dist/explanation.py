"""What `Index.explain` returns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kleor_dist.kernels.candidates import Work
from kleor_dist.store.catalog import Catalog


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The semi-factuals and nearest unlike neighbour (NUN) of n queries.

    An empty slot has row -1, infinite distances and a masked id.

    Attributes:
        rows: (n, k) semi-factuals, nearest the NUN first.
        distances: (n, k) from each to its query.
        dist_to_nuns: (n, k) from each to the NUN.
        nun_rows: (n,)
        nun_distances: (n,) from each NUN to its query.
        work: How many pairs the search screened, estimated and measured exactly.
        targets: (n,) the queries' classes, as given or predicted.
    """

    rows: np.ndarray
    distances: np.ndarray
    dist_to_nuns: np.ndarray
    nun_rows: np.ndarray
    nun_distances: np.ndarray
    work: Work
    targets: np.ndarray
    method: str
    _catalog: Catalog

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return (
            f"<Explanation of {len(self):,} queries by {self.method}, k={self.rows.shape[1]}, "
            f"version {self.version}: {self.found[:, 0].sum():,} have a semi-factual>"
        )

    @property
    def version(self) -> int:
        """The version of the index that the rows belong to."""
        return self._catalog.manifest.version

    @property
    def devices(self) -> dict[str, str]:
        """Each worker that searched, and whether on `"cpu"` or `"cuda"`."""
        return dict(sorted(self.work.places))

    @property
    def found(self) -> np.ndarray:
        """(n, k) false for an empty slot."""
        return self.rows >= 0

    @property
    def ids(self) -> np.ma.MaskedArray:
        """(n, k) the semi-factuals' ids, which stay the same from version to version."""
        return self._all_ids[:, 1:]

    @property
    def nun_ids(self) -> np.ma.MaskedArray:
        return self._all_ids[:, 0]

    def columns(self) -> dict[str, np.ndarray]:
        """The result table's columns, each (n, k) or (n, 1), and masked where a slot is empty."""

        def slots(values: np.ndarray) -> np.ndarray:
            return np.ma.MaskedArray(np.broadcast_to(values, self.rows.shape), ~self.found)

        return {
            "rank": slots(np.arange(1, self.rows.shape[1] + 1)),
            "row": slots(self.rows),
            "id": self.ids,
            "distance": slots(self.distances),
            "dist_to_nun": np.ma.masked_invalid(self.dist_to_nuns),
            "nun_row": np.ma.masked_less(self.nun_rows, 0)[:, None],
            "nun_id": self.nun_ids[:, None],
            "nun_distance": np.ma.masked_invalid(self.nun_distances)[:, None],
            "target": self.targets[:, None],
            "nun_target": self._catalog.targets(self.nun_rows)[:, None],
            "version": np.full((len(self), 1), self.version),
        }

    @cached_property
    def _all_ids(self) -> np.ma.MaskedArray:
        return self._catalog.ids(np.column_stack([self.nun_rows, self.rows]))
