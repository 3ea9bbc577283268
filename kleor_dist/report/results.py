"""Answers with their queries, as lines to show and as the result table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from kleor_dist.errors import InvalidInput, NotFound, SourceChanged
from kleor_dist.log import log
from kleor_dist.query.checking import Change, Checked, Checker
from kleor_dist.query.constraints import WITHIN, Constraint, query_values
from kleor_dist.query.lookup import Case, CaseLookup
from kleor_dist.query.methods import METHODS, Method
from kleor_dist.query.options import ExplainOptions
from kleor_dist.query.projecting import as_shown
from kleor_dist.query.run import Answered
from kleor_dist.report import wording
from kleor_dist.report.lines import Line
from kleor_dist.report.sentences import Found, sentences
from kleor_dist.schema.batches import Batch

EVEN_IF, IF = "even_if", "if"


@dataclass(frozen=True, kw_only=True)
class Results:
    answered: Answered
    options: ExplainOptions
    constraints: Sequence[Constraint]
    lookup: CaseLookup
    queries: Batch
    numbers: np.ndarray  # each query's position among all that were asked
    checker: Checker | None = None  # The model is asked only once a sentence is wanted.

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has what the model said, and leaves the model behind."""
        with suppress(NotFound, SourceChanged):
            _ = self.checked
        return vars(self) | {"checker": None}

    @property
    def method(self) -> Method:
        return METHODS[self.options["method"]]

    @property
    def projected(self) -> bool:
        """Then the queries are features, and are not shown."""
        return self.options["projected"]

    @property
    def labels(self) -> list[Any]:
        """The queries', with None for one that has none."""
        own = self.queries.labels
        return (
            list(own.tolist()) if own is not None and own.ndim == 1 else [None] * len(self.numbers)
        )

    def about(self, chosen: np.ndarray) -> "Results":
        answered, queries = self.answered.about(chosen), self.queries.about(chosen)
        some = replace(self, answered=answered, queries=queries, numbers=self.numbers[chosen])
        if checked := vars(self).get("checked"):
            vars(some)["checked"] = [checked[n] for n in chosen]
        return some

    def why_empty(self) -> np.ndarray:
        classes = self.lookup.catalog.classes
        reasons = wording.why_empty(self.method, self.answered, classes, self.constraints)
        for each in self.constraints if len(reasons) else ():
            if each.option == WITHIN:
                reasons[np.isnan(query_values(each, self.queries))] = (
                    f"The query has no {each.column.name}, so no case meets the constraint "
                    f"'{each.described}'."
                )
        return reasons

    @cached_property
    def checked(self) -> list[Checked | None] | None:
        """None if no model is at hand."""
        if self.checker is None:
            return None
        answer, classes = self.answered.answer, self.answered.classes
        return self.checker.check(self.lookup, self.queries, classes, answer)

    def sentences(self, ranks: int | None = None) -> np.ndarray:
        """(n, k), of a table; or for only the first so many ranks."""
        answer, catalog = self.answered.answer, self.lookup.catalog
        rows = np.column_stack([answer.nun_rows, answer.rows[:, :ranks]])
        queries = self._shown_queries()
        if not len(rows):
            return np.empty(answer.rows.shape, object)
        found = Found(
            queries=queries,
            classes=self.answered.classes.tolist(),
            cases=self.lookup.cases(rows).data,
            case_classes=catalog.targets(rows).tolist(),
            present=rows >= 0,
            why_empty=self.why_empty()[:, :ranks],
        )
        return sentences(catalog.contents.schema, self.method, found, self.checked)

    def changes(self) -> Iterator[tuple[int, str, Change]]:
        """Each with its query's position here, and its kind."""
        for n, checked in enumerate(self.checked or ()):
            if checked:
                yield from ((n, EVEN_IF, change) for change in checked.even_if)
                yield from ((n, IF, change) for change in checked.flip)

    def lines(self) -> Iterator[Line]:
        """Each query with its cases, for a figure, page or sentence."""
        answer, reasons, heading = self.answered.answer, self.why_empty(), self.method.heading
        looked_up = self.lookup.look_up(np.column_stack([answer.rows, answer.nun_rows]))
        if not len(self.numbers):
            return
        said = None
        with suppress(NotFound):  # Cases that were in memory still have ids worth showing.
            said = self.sentences(1) if self.lookup.table else None
        for n, (query, (*cases, nun)) in enumerate(zip(self._queries(), looked_up, strict=True)):
            found = [
                case._replace(
                    heading=f"{heading} {rank + 1}" if len(cases) > 1 else heading,
                    distance=_finite(answer.distances[n, rank]),
                    nun_distance=_finite(answer.dist_to_nuns[n, rank]),
                    why_empty=reasons[n, rank],
                )
                for rank, case in enumerate(cases)
            ]
            nun = nun._replace(
                heading="NUN",
                distance=_finite(answer.nun_distances[n]),
                why_empty=reasons[n, 0] if answer.nun_rows[n] < 0 else "",
            )
            sentence = "" if said is None else said[n, 0]
            yield Line(query, found, nun if self.method.finds_semi_factuals else None, sentence)

    def table(self) -> Any:
        """An Arrow table."""
        from kleor_dist.report.tables import result_table

        columns, kinds = self._columns(), {}
        catalog, answer = self.lookup.catalog, self.answered.answer
        for prefix, rows in {"meta": answer.rows, "nun_meta": answer.nun_rows[:, None]}.items():
            for column, values in zip(
                catalog.contents.schema.metadata, catalog.metadata(rows).values(), strict=True
            ):
                name = f"{prefix}_{column.name}"
                columns[name], kinds[name] = values, column.kind
        return result_table(columns, self.numbers, self.queries.ids, kinds)

    def _shown_queries(self) -> np.ndarray:
        if self.projected:
            raise InvalidInput("Queries that were given as features cannot be shown or described.")
        return as_shown(self.lookup.catalog.contents, self.queries)

    def _queries(self) -> Iterator[Case]:
        queries, classes = self.queries, self.answered.classes.tolist()
        names = (self.numbers if queries.ids is None else queries.ids).tolist()
        labels = self.labels
        metadata = {name: values.tolist() for name, values in queries.metadata.items()}
        for n, values in enumerate(self._shown_queries()):
            yield Case(
                heading="query",
                name=names[n],
                predicted=classes[n],
                confidence=_finite(self.answered.confidence[n]),
                label=labels[n],
                label_class=self.lookup.label_classes.of(labels[n]),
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
        if (labels := self.queries.labels) is not None and labels.ndim == 1:
            columns["query_label"] = labels[:, None]
        elif self.lookup.has_plain_labels:
            columns["query_label"] = catalog.labels(np.full_like(nun_rows, -1))
        if self.lookup.has_plain_labels:
            columns |= {"label": catalog.labels(rows), "nun_label": catalog.labels(nun_rows)}
        if catalog.first_shard.confidence or not np.isnan(self.answered.confidence).all():
            columns |= {
                "query_confidence": np.ma.masked_invalid(self.answered.confidence)[:, None],
                "confidence": catalog.confidence(rows),
                "nun_confidence": catalog.confidence(nun_rows),
            }
        if self.lookup.has_text and not self.projected:
            # The texts may have been in memory, and `open_index` not given them.
            with suppress(NotFound):
                texts = self.lookup.cases(np.hstack([nun_rows, rows]))
                columns |= {
                    "query_text": self.queries.inputs[:, None],
                    "text": texts[:, 1:],
                    "nun_text": texts[:, :1],
                }
        columns["version"] = np.full((len(rows), 1), catalog.version)
        columns["why_empty"] = np.ma.MaskedArray(self.why_empty()[:, :1], ~empty[:, :1])
        if self.lookup.table and not self.projected:
            try:
                columns |= self._sentence_columns()
            except (NotFound, SourceChanged) as error:
                if catalog.contents.searches_columns:
                    raise
                log.warning("The table has no sentences, as they need the cases. %s", error)
        return columns

    def _sentence_columns(self) -> dict[str, np.ndarray]:
        columns = {"sentence": self.sentences()}
        if self.checked is None:
            return columns
        names = self.lookup.catalog.contents.schema.names
        changed: dict[str, dict[int, dict[str, Any]]] = {EVEN_IF: {}, IF: {}}
        for n, kind, change in self.changes():
            changed[kind].setdefault(n, {})[names[change.position]] = change.shown[1]
        for kind, by_query in changed.items():
            column = np.ma.masked_all(self.answered.answer.rows.shape, object)
            texts = [msgspec.json.encode(each, enc_hook=str).decode() for each in by_query.values()]
            column[list(by_query), 0] = texts
            columns[f"{kind}_changes"] = column
        return columns


def _finite(distance: float) -> float | None:
    return float(distance) if np.isfinite(distance) else None
