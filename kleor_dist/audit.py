"""What `Index.audit` returns: every case's neighbours, and what they say of the cases."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.query.audit import Audited
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.query.outputs import Output, safe_output
from kleor_dist.store.fs import Location, absolute
from kleor_dist.threads import cached_property

if TYPE_CHECKING:
    import pandas as pd

_TABLE_ROWS = 2**18


def audit_files(folder: Location, lookup: CaseLookup) -> tuple[Output, Output]:
    """The table and the page, if they may be written there."""
    table, page = (f"{absolute(folder)}/audit.{ending}" for ending in ("parquet", "html"))
    return safe_output(table, lookup), safe_output(page, lookup)


class Border(NamedTuple):
    own: Any
    other: Any
    cases: int  # of the one class, whose NUN is of the other
    share: float
    nearer: int  # those of them with a negative margin


class Audit:
    """Each case's nearest unlike neighbour (NUN), and its nearest other case of its class (hit).

    Every array has an entry for each case, but for those that were skipped and, in an audit by
    label, those that have none. A case that is alone in its class has hit row -1, at an infinite
    distance.

    Attributes:
        rows, nun_rows, nun_distances, hit_rows, hit_distances: The arrays.
        by: "prediction" or "label".
    """

    def __init__(self, audited: Audited, by: str, lookup: CaseLookup) -> None:
        self._neighbours, self._class_names, self._class_numbers = audited
        self.rows, self.nun_rows, self.nun_distances = audited.neighbours[:3]
        self.hit_rows, self.hit_distances = audited.neighbours[3:]
        self.by, self._lookup = by, lookup

    def __len__(self) -> int:
        return len(self.rows)

    def __str__(self) -> str:
        return (
            f"By {self.by}, {len(self.suspects):,} of {len(self):,} cases are nearer another class "
            f"than their own, and {len(self.conflicts):,} have a duplicate in another class"
        )

    def __repr__(self) -> str:
        return f"<Audit: {self}>"

    @cached_property
    def margins(self) -> np.ndarray:
        """The NUN's distance less the hit's: negative for a case that is nearer another class."""
        return np.asarray(self.nun_distances - self.hit_distances)

    @cached_property
    def suspects(self) -> np.ndarray:
        """The rows with a negative margin, the most negative first."""
        negative = np.flatnonzero(self.margins < 0)
        return np.asarray(self.rows[negative[np.argsort(self.margins[negative], kind="stable")]])

    @property
    def conflicts(self) -> np.ndarray:
        """The rows whose NUN is at distance 0."""
        return np.asarray(self.rows[self.nun_distances == 0])

    def frequent_nuns(self) -> tuple[np.ndarray, np.ndarray]:
        """Find the cases that decide the most explanations.

        Returns:
            The rows that are the NUN of any case, and of how many; the commonest first.

        Example:
            >>> [each.tolist() for each in index.audit().frequent_nuns()]
            [[1, 2], [2, 2]]
        """
        rows, counts = np.unique(self.nun_rows, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return rows[order], counts[order]

    def borders(self) -> list[Border]:
        """Pair each class with the classes of its cases' NUNs.

        Returns:
            The pairs, the commonest first.

        Example:
            >>> index.audit().borders()[0]
            Border(own='approved', other='declined', cases=2, share=1.0, nearer=1)
        """
        names, own = self._class_names.tolist(), self._class_numbers[self.rows]
        both = own * len(names) + self._class_numbers[self.nun_rows]
        pairs, members, counts = np.unique(both, return_inverse=True, return_counts=True)
        nearer, sizes = np.bincount(members, self.margins < 0), np.bincount(own).tolist()
        found = [
            Border(names[a], names[b], count, count / sizes[a], int(near))
            for a, b, count, near in zip(
                *np.divmod(pairs, len(names)), counts.tolist(), nearer, strict=True
            )
        ]
        return sorted(found, key=lambda border: -border.cases)

    def to_frame(self) -> "pd.DataFrame":
        """Give the audit as a table.

        Returns:
            A line for each case, as in `audit.parquet`.

        Example:
            >>> index.audit().to_frame()["nun_id"].tolist()
            ['c', 'c', 'b', 'b']
        """
        from kleor_dist.report.tables import to_pandas

        return to_pandas(self._table(slice(None)))

    def save(self, folder: Location) -> None:
        """Write `audit.parquet` and `audit.html`, each whole or not at all.

        Raises:
            InvalidInput: The folder is in the source or the store.
            SourceChanged: The page needs a case that the source no longer holds.
            StorageError: The folder cannot be written.

        Example:
            >>> index.audit().save("audit")
            >>> sorted(path.name for path in Path("audit").iterdir())
            ['audit.html', 'audit.parquet']
        """
        from kleor_dist.report.audit_page import Findings, audit_page
        from kleor_dist.report.pages import write_page
        from kleor_dist.report.tables import write_tables

        findings = Findings(
            self.by, self.suspects, self.conflicts, self.frequent_nuns(), self.borders()
        )
        table, page = audit_files(folder, self._lookup)
        tables = map(self._table, spans(len(self), _TABLE_ROWS))
        # The table first: it needs no source, which may be out of reach.
        write_tables(table, self._table(slice(1)).schema, tables)
        write_page(page, audit_page(self._lookup, self._neighbours, findings))

    def _table(self, span: slice) -> Any:
        from kleor_dist.report.tables import masked_table

        rows, nuns, hits = self.rows[span], self.nun_rows[span], self.hit_rows[span]
        ids = self._lookup.catalog.ids(np.stack([rows, nuns, hits]))
        return masked_table(
            {
                "row": rows,
                "nun_row": nuns,
                "nun_distance": self.nun_distances[span],
                "hit_row": np.ma.masked_less(hits, 0),
                "hit_distance": np.ma.masked_invalid(self.hit_distances[span]),
                "margin": self.margins[span],
                **dict(zip(("id", "nun_id", "hit_id"), ids, strict=True)),
                "class": self._class_names[self._class_numbers[rows]],
                "nun_class": self._class_names[self._class_numbers[nuns]],
                "version": np.full(len(rows), self._lookup.catalog.version),
            }
        )
