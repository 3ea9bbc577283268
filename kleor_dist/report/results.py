"""Answers with their queries, as lines to show and as the result table."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kleor_dist.errors import InvalidInput, NotFound
from kleor_dist.query.lookup import Case, CaseLookup
from kleor_dist.query.methods import Method
from kleor_dist.query.projecting import as_shown
from kleor_dist.query.run import Answered
from kleor_dist.report import wording
from kleor_dist.report.lines import Line
from kleor_dist.schema.batches import Batch


@dataclass(frozen=True, kw_only=True)
class Results:
    answered: Answered
    method: Method
    lookup: CaseLookup
    queries: Batch
    numbers: np.ndarray  # each query's position among all that were asked
    projected: bool = False  # Then the queries are features, and are not shown.

    def about(self, chosen: np.ndarray) -> "Results":
        answered, queries = self.answered.about(chosen), self.queries.about(chosen)
        return replace(self, answered=answered, queries=queries, numbers=self.numbers[chosen])

    def why_empty(self) -> np.ndarray:
        return wording.why_empty(self.method, self.answered, self.lookup.catalog.classes)

    def lines(self) -> Iterator[Line]:
        """Each query with its cases, for a figure, page or sentence."""
        answer, reasons, heading = self.answered.answer, self.why_empty(), self.method.heading
        looked_up = self.lookup.look_up(np.column_stack([answer.rows, answer.nun_rows]))
        for n, (query, (*cases, nun)) in enumerate(zip(self._queries(), looked_up, strict=True)):
            found = [
                case._replace(
                    heading=f"{heading} {rank + 1}" if len(cases) > 1 else heading,
                    distance=_finite(answer.distances[n, rank]),
                    why_empty=reasons[n, rank],
                )
                for rank, case in enumerate(cases)
            ]
            nun = nun._replace(
                heading="NUN",
                distance=_finite(answer.nun_distances[n]),
                why_empty=reasons[n, 0] if answer.nun_rows[n] < 0 else "",
            )
            yield Line(query, found, nun if self.method.finds_semi_factuals else None)

    def table(self) -> Any:
        """An Arrow table."""
        from kleor_dist.report.tables import result_table

        columns, kinds = self._columns(), {}
        catalog, answer = self.lookup.catalog, self.answered.answer
        for prefix, rows in {"meta": answer.rows, "nun_meta": answer.nun_rows[:, None]}.items():
            for column, values in zip(
                catalog.contents.schema.metadata, catalog.metadata(rows).values(), strict=True
            ):
                columns[f"{prefix}_{column.name}"], kinds[f"{prefix}_{column.name}"] = (
                    values,
                    column.kind,
                )
        return result_table(columns, self.numbers, self.queries.ids, kinds)

    def _queries(self) -> Iterator[Case]:
        if self.projected:
            raise InvalidInput("Queries that were given as features cannot be shown or described.")
        queries, classes = self.queries, self.answered.classes.tolist()
        names = (self.numbers if queries.ids is None else queries.ids).tolist()
        labels = None if queries.labels is None else queries.labels.tolist()
        metadata = {name: values.tolist() for name, values in queries.metadata.items()}
        for n, values in enumerate(as_shown(self.lookup.catalog.contents, queries)):
            yield Case(
                heading="query",
                name=names[n],
                predicted=classes[n],
                confidence=_finite(self.answered.confidence[n]),
                label=labels and labels[n],
                values=values,
                metadata={name: each[n] or None for name, each in metadata.items()},
            )

    def _columns(self) -> dict[str, np.ndarray]:
        """Each (n, k) or (n, 1), and masked where a slot is empty."""
        answer, catalog = self.answered.answer, self.lookup.catalog
        rows, nun_rows, empty = answer.rows, answer.nun_rows[:, None], answer.rows < 0
        ids = catalog.ids(np.hstack([nun_rows, rows]))

        def slots(values: np.ndarray) -> np.ndarray:
            return np.ma.MaskedArray(np.broadcast_to(values, rows.shape), empty)

        columns = {
            "rank": slots(np.arange(1, rows.shape[1] + 1)),
            "row": slots(rows),
            "id": ids[:, 1:],
            "distance": slots(answer.distances),
            "dist_to_nun": np.ma.masked_invalid(answer.dist_to_nuns),
            "nun_row": np.ma.masked_less(nun_rows, 0),
            "nun_id": ids[:, :1],
            "nun_distance": np.ma.masked_invalid(answer.nun_distances)[:, None],
            "target": self.answered.classes[:, None],
            "nun_target": catalog.targets(nun_rows),
        }
        if not self.method.finds_semi_factuals:
            columns["case_target"] = catalog.targets(rows)
        if self.lookup.has_plain_labels:
            columns |= {"label": catalog.labels(rows), "nun_label": catalog.labels(nun_rows)}
        if catalog.first_shard.confidence or not np.isnan(self.answered.confidence).all():
            columns |= {
                "query_confidence": np.ma.masked_invalid(self.answered.confidence)[:, None],
                "confidence": catalog.confidence(rows),
                "nun_confidence": catalog.confidence(nun_rows),
            }
        if self.lookup.has_text and not self.projected:
            with suppress(
                NotFound
            ):  # The texts were in memory, and `open_index` was not given them.
                texts = self.lookup.cases(np.hstack([nun_rows, rows]))
                columns |= {
                    "query_text": self.queries.inputs[:, None],
                    "text": texts[:, 1:],
                    "nun_text": texts[:, :1],
                }
        columns["version"] = np.full((len(rows), 1), catalog.version)
        columns["why_empty"] = np.ma.MaskedArray(self.why_empty()[:, :1], ~empty[:, :1])
        if catalog.contents.searches_columns and not self.projected:
            table, ranks = catalog.contents.schema, range(rows.shape[1])
            said = [
                [wording.sentence(table, line, rank) for rank in ranks] for line in self.lines()
            ]
            columns["sentence"] = np.array(said, object).reshape(rows.shape)
        return columns


def _finite(distance: float) -> float | None:
    return float(distance) if np.isfinite(distance) else None
