"""What `Index.audit` returns for queries: which of them leak from the cases, or are unlike any."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kleor_dist.query.auditing.closeness import Scale
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.query.outputs import audit_files
from kleor_dist.report.lines import Line
from kleor_dist.report.results import Results
from kleor_dist.store.fs import Location

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 500  # of each kind


class QueryAudit:
    """Each query's nearest case, and what that says of it.

    Attributes:
        rows, distances: Of each query's nearest case.
        outlier_scores: From 0 to 1, with 0.5 for one as near the cases as they are to each other.
        leaks: The positions of the queries that are duplicates of a case, the nearest first.
        outliers: The positions of those that are far from all cases, the farthest first.
        duplicate_distance: Within this, a query counts as a duplicate.
    """

    def __init__(self, batches: Iterable[Results], scale: Scale, lookup: CaseLookup) -> None:
        """Only the queries that a page may show are kept."""
        self.duplicate_distance, self._scale, self._lookup = scale.near, scale, lookup
        self._kept: list[Results] = []
        parts, ids, count = [], [], 0
        for results in batches:
            answer = results.answered.answer
            parts.append(
                (answer.rows[:, 0], answer.distances[:, 0], scale.outlier_scores(answer.distances))
            )
            ids.append(results.queries.ids)
            worst = [each[:_SHOWN] for each in self._flagged(*parts[-1][1:])]
            self._kept.append(
                replace(results, numbers=results.numbers + count).about(np.union1d(*worst))
            )
            count += len(answer.rows)
        self.rows, self.distances, self.outlier_scores = map(
            np.concatenate, zip(*parts, strict=True)
        )
        self.leaks, self.outliers = self._flagged(self.distances, self.outlier_scores)
        known = [each for each in ids if each is not None]
        self._ids = np.concatenate(known) if len(known) == len(ids) else None

    def __len__(self) -> int:
        return len(self.rows)

    def __str__(self) -> str:
        return (
            f"Of {len(self):,} queries, {len(self.leaks):,} leak from the cases, and "
            f"{len(self.outliers):,} are unlike any case"
        )

    def __repr__(self) -> str:
        return f"<QueryAudit: {self}>"

    def to_frame(self) -> "pd.DataFrame":
        """Give the audit as a table.

        Returns:
            A line for each query, as in `audit.parquet`.

        Example:
            >>> found = index.audit(queries={"income": [40, 45, 900]}).to_frame()
            >>> found[["id", "leak", "outlier"]].to_numpy().tolist()
            [['b', True, False], ['b', False, False], ['d', False, True]]
        """
        from kleor_dist.report.tables import to_pandas

        return to_pandas(self._table())

    def save(self, folder: Location) -> None:
        """Write `audit.parquet` and `audit.html`, each whole or not at all.

        Raises:
            InvalidInput: The folder is in the source or the store.
            SourceChanged: The page needs a case that the source no longer holds.

        Example:
            >>> index.audit(queries={"income": [40, 900]}).save("leaks")
        """
        from kleor_dist.report.audit_page import query_audit_page
        from kleor_dist.report.pages import write_page
        from kleor_dist.report.tables import write_tables

        (table_file, page), table = audit_files(folder, self._lookup), self._table()
        write_tables(table_file, table.schema, [table])
        sections = [(len(each), self._lines(each[:_SHOWN])) for each in (self.leaks, self.outliers)]
        write_page(page, query_audit_page(self._lookup, str(self), self._scale, *sections))

    def _flagged(self, distances: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nearest, farthest = (np.argsort(each, kind="stable") for each in (distances, scores))
        return (
            nearest[distances[nearest] <= self._scale.near],
            farthest[scores[farthest] < self._scale.outlier_limit],
        )

    def _lines(self, numbers: np.ndarray) -> list[Line]:
        lines = {}
        for results in self._kept:
            chosen = results.about(np.flatnonzero(np.isin(results.numbers, numbers)))
            for number, line in zip(chosen.numbers.tolist(), chosen.lines(), strict=True):
                lines[number] = Line(
                    line.query, [line.found[0]._replace(heading="nearest case")], None
                )
        return [lines[number] for number in numbers.tolist()]

    def _table(self) -> Any:
        from kleor_dist.report.tables import masked_table

        numbers, catalog = np.arange(len(self)), self._lookup.catalog
        return masked_table(
            {
                "query": numbers,
                **({} if self._ids is None else {"query_id": self._ids}),
                "row": self.rows,
                "id": catalog.ids(self.rows),
                "distance": self.distances,
                "leak": np.isin(numbers, self.leaks),
                "outlier_score": self.outlier_scores,
                "outlier": np.isin(numbers, self.outliers),
                "version": np.full(len(self), catalog.version),
            }
        )
