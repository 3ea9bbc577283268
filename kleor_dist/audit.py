"""What `Index.audit` returns: every case's neighbours, and what they say of the cases."""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.query.auditing.run import Audited
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.query.outputs import audit_files
from kleor_dist.store.fs import Location

if TYPE_CHECKING:
    import pandas as pd

_TABLE_ROWS = 2**18


class Border(NamedTuple):
    own: Any
    other: Any
    cases: int  # of the one class, whose NUN is of the other
    share: float
    nearer: int  # those of them with a negative margin


class Audit:
    """Each case's neighbours, and what they say of it: a wrong label, an outlier or a duplicate.

    Every array has an entry for each case that was not skipped. Where there is no such neighbour,
    as for a case that is alone in its class or has no label, its row is -1 and its distance is
    infinite.

    Attributes:
        rows: The cases'.
        nun_rows, nun_distances: Of the nearest case of another class.
        hit_rows, hit_distances: Of the nearest other case of its own.
        label_scores: By label, the probability that each is right; otherwise, or without one, NaN.
        outlier_scores: From 0 to 1, with 0.5 for a usual case; low is far from all others.
        duplicate_distance: Within this, two cases count as duplicates.
        by: "prediction" or "label".
    """

    def __init__(self, audited: Audited, by: str, lookup: CaseLookup) -> None:
        found = audited.findings
        self.rows = audited.rows
        self.nun_rows = found.nun_rows
        self.nun_distances = found.nun_distances
        self.hit_rows, self.hit_distances = found.hit_rows, found.hit_distances
        self.label_scores, self.outlier_scores = found.label_scores, found.outlier_scores
        self.by, self.duplicate_distance = by, audited.scale.near
        self._audited, self._lookup = audited, lookup
        self._class_names, self._class_numbers = audited.class_names, audited.class_numbers

    def __len__(self) -> int:
        return len(self.rows)

    def __str__(self) -> str:
        suspects = len(self.suspects)
        copies = sum(row != keeper for row, keeper in self._audited.keepers.items())
        first = (
            f"About {suspects:,} of {np.isfinite(self.label_scores).sum():,} labels are wrong"
            if self.by == "label"
            else f"{suspects:,} of {len(self):,} cases are nearer another class than their own"
        )
        return (
            f"{first}. Outliers: {len(self.outliers):,}. Spare duplicates: {copies:,}. "
            f"Cases with an exact copy in another class: {len(self.conflicts):,}"
        )

    def __repr__(self) -> str:
        return f"<Audit: {self}>"

    @cached_property
    def margins(self) -> np.ndarray:
        """The NUN's distance less the hit's: negative for a case that is nearer another class."""
        with np.errstate(invalid="ignore"):  # NaN without a label.
            return np.asarray(self.nun_distances - self.hit_distances)

    @cached_property
    def suspects(self) -> np.ndarray:
        """Rows, the worst first.

        By label, those of the lowest label scores, as many as the scores expect to be wrong. By
        prediction, those with a negative margin.
        """
        if self.by != "label":
            return self._lowest(self.margins, 0)
        return self._lowest(self.label_scores, 1)[: round(np.nansum(1 - self.label_scores))]

    @cached_property
    def suggested(self) -> np.ndarray:
        """Each case's own label; but for a suspect, or one without, the likeliest other."""
        own = self._class_numbers[self.rows]
        is_open = (own < 0) | np.isin(self.rows, self.suspects) & (self.by == "label")
        return np.asarray(self._class_names[np.where(is_open, self._audited.findings.rivals, own)])

    @property
    def outliers(self) -> np.ndarray:
        """The rows that are far from all others, the farthest first."""
        return self._lowest(self.outlier_scores, self._audited.scale.outlier_limit)

    def duplicates(self) -> list[list[int]]:
        """Group the cases that are the same, or nearly so.

        Returns:
            Each group's rows, the largest group first. A group's first is the one to keep.

        Example:
            >>> twice = kd.build_index([[1.0], [5.0], [1.0]], "twice.zarr", targets=[0, 1, 0])
            >>> twice.audit().duplicates()
            [[0, 2]]
        """
        groups = defaultdict(list)
        for row, keeper in sorted(
            self._audited.keepers.items(), key=lambda pair: (pair[0] != pair[1], pair)
        ):
            groups[keeper].append(row)
        return sorted(groups.values(), key=len, reverse=True)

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
        rows, counts = np.unique(self.nun_rows[self.nun_rows >= 0], return_counts=True)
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
        names, known = self._class_names.tolist(), self.nun_rows >= 0
        own = self._class_numbers[self.rows[known]].astype(np.int64)
        both = own * len(names) + self._class_numbers[self.nun_rows[known]]
        pairs, members, counts = np.unique(both, return_inverse=True, return_counts=True)
        nearer, sizes = np.bincount(members, self.margins[known] < 0), np.bincount(own).tolist()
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
        from kleor_dist.report.audit_page import Lists, audit_page
        from kleor_dist.report.pages import write_page
        from kleor_dist.report.tables import write_tables

        lists = Lists(
            by=self.by,
            summary=str(self),
            suspects=self.suspects,
            doubtful=self._lowest(self.label_scores, np.inf)[len(self.suspects) :],
            outliers=len(self.outliers),
            remotest=self._lowest(self.outlier_scores, np.inf),
            duplicates=self.duplicates(),
            conflicts=self.conflicts,
            frequent_nuns=self.frequent_nuns(),
            borders=self.borders(),
        )
        table, page = audit_files(folder, self._lookup)
        tables = map(self._table, spans(len(self), _TABLE_ROWS))
        # The table first: it needs no source, which may be out of reach.
        write_tables(table, self._table(slice(1)).schema, tables)
        write_page(page, audit_page(self._lookup, self._audited, lists))

    def _lowest(self, scores: np.ndarray, limit: float) -> np.ndarray:
        """The rows whose scores are under the limit, the lowest first."""
        under = np.flatnonzero(scores < limit)
        return np.asarray(self.rows[under[np.argsort(scores[under], kind="stable")]])

    @cached_property
    def _keepers(self) -> np.ndarray:
        keepers, known = np.full(len(self), -1), self._audited.keepers
        keepers[self.rows.searchsorted(list(known))] = list(known.values())
        return keepers

    def _table(self, span: slice) -> Any:
        from kleor_dist.report.tables import masked_table

        rows, nuns, hits = self.rows[span], self.nun_rows[span], self.hit_rows[span]
        ids, keepers = self._lookup.catalog.ids(np.stack([rows, nuns, hits])), self._keepers[span]
        columns = {
            "row": rows,
            "nun_row": np.ma.masked_less(nuns, 0),
            "nun_distance": np.ma.masked_invalid(self.nun_distances[span]),
            "hit_row": np.ma.masked_less(hits, 0),
            "hit_distance": np.ma.masked_invalid(self.hit_distances[span]),
            "margin": np.ma.MaskedArray(self.margins[span], nuns < 0),
            **dict(zip(("id", "nun_id", "hit_id"), ids, strict=True)),
            "class": np.ma.MaskedArray(self._class_names[self._class_numbers[rows]], nuns < 0),
            "nun_class": np.ma.MaskedArray(self._class_names[self._class_numbers[nuns]], nuns < 0),
            "version": np.full(len(rows), self._lookup.catalog.version),
            "outlier_score": self.outlier_scores[span],
            "outlier": self.outlier_scores[span] < self._audited.scale.outlier_limit,
            "duplicate_group": np.ma.masked_less(keepers, 0),
            "keep": (keepers < 0) | (keepers == rows),
        }
        if self.by == "label":
            columns |= {
                "label_score": np.ma.masked_invalid(self.label_scores[span]),
                "suggested": self.suggested[span],
                "suspect": np.isin(rows, self.suspects),
            }
        return masked_table(columns)
