"""Finding changes to each query that its model has really been given, and what it said."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import even_spans
from kleor_dist.execution.runners import InProcess, Runner, run_all
from kleor_dist.models.base import Projector
from kleor_dist.models.classifiers.predicting import Classifier, Scoring
from kleor_dist.query.classes import QueryClasses
from kleor_dist.query.constraints import Constraint, query_values
from kleor_dist.query.judges import HYBRIDS, ClassifierJudge, Judge, NetworkJudge
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.query.projecting import as_shown
from kleor_dist.query.rounds import Answer
from kleor_dist.query.walks import MOST_TRIED, Walker
from kleor_dist.schema.batches import Batch
from kleor_dist.schema.differences import as_numbers, gaps_between
from kleor_dist.schema.reading import find_name
from kleor_dist.schema.records import Schema
from kleor_dist.store.frames import read_frame

UNLIKE_CASES = 5  # that a query walks towards
_BLOCK_QUERIES, _BLOCK_VALUES = 1024, 2**23


class Change(NamedTuple):
    position: int  # of the column
    row: int  # of the case that has the new value
    shown: tuple[Any, Any]  # the query's value and the new one, as in `Index.cases`
    given: tuple[Any, Any]  # the same, as the model was given them


class Checked(NamedTuple):
    """Of one query. The largest change comes first; there are none if none was found."""

    even_if: list[Change]
    flip: list[Change]
    flipped_to: Any


@dataclass(frozen=True, kw_only=True)
class Checker:
    """For the answers of one call."""

    runner: Runner
    model: Classifier | Projector
    classes: QueryClasses
    constraints: Sequence[Constraint]
    aimed: bool  # The NUN's class was given.
    with_even_if: bool

    def check(
        self, lookup: CaseLookup, queries: Batch, classes: np.ndarray, answer: Answer
    ) -> list[Checked | None]:
        """None for a query that the model does not give its class, so that nothing follows."""
        if not len(queries):
            return []
        catalog, schema = lookup.catalog, lookup.catalog.contents.schema
        semi_factuals = answer.rows[:, 0] if self.with_even_if else np.full(len(queries), -1)
        rows = np.column_stack([answer.unlike_rows, semi_factuals])
        forced, barred = self._breaches(schema, queries)
        rows[barred] = -1
        cases, case_classes = lookup.cases(rows).data, catalog.targets(rows).data
        shown = as_shown(catalog.contents, queries)[:, None]
        # A case that was not found stands as the query itself, and so differs in nothing.
        donors = np.concatenate([shown, np.where(rows[..., None] < 0, shown, cases)], axis=1)
        donor_classes = np.column_stack(
            [classes, np.where(rows < 0, classes[:, None], case_classes)]
        )

        trial_values = UNLIKE_CASES * min(MOST_TRIED, donors.shape[2]) * donors.shape[2]
        size = max(1, min(_BLOCK_QUERIES, _BLOCK_VALUES // trial_values))
        blocks = even_spans(len(queries), -(-len(queries) // size))
        tasks = [
            _Block(
                checker=replace(self, runner=InProcess()),
                schema=schema,
                judge=self._judge(lookup, queries.about(span), rows[span], donors[span]),
                donors=donors[span],
                rows=rows[span],
                classes=donor_classes[span],
                forced=forced[span],
            ).check
            for span in blocks
        ]
        if len(tasks) == 1:  # Sending the model to a worker would take longer.
            return tasks[0]()
        runner = self.runner if self.runner.is_running else InProcess()
        sizes = [span.stop - span.start for span in blocks]
        return [e for each in run_all(runner, tasks, "Checking", "queries", sizes) for e in each]

    def _breaches(self, schema: Schema, queries: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The features in which queries break a constraint, and so have to change.

        And the queries that break one in metadata which the model takes. No hybrid can mend that.
        """
        forced = np.zeros((len(queries), len(schema.columns)), bool)
        barred = np.zeros(len(queries), bool)
        for each in self.constraints:
            name = each.column.name
            if each.column in schema.columns:
                forced[:, schema.names.index(name)] |= each.excludes_own(
                    query_values(each, queries)
                )
            elif find_name(name, schema.classifier_names or ()) and name in queries.metadata:
                barred |= each.excludes_own(query_values(each, queries))
        return forced, barred

    def _judge(
        self, lookup: CaseLookup, queries: Batch, rows: np.ndarray, donors: np.ndarray
    ) -> Judge:
        contents = lookup.catalog.contents
        schema = contents.schema
        if not isinstance(self.model, Classifier):
            output = contents.projection.output if contents.projection else None
            pool = donors.reshape(-1, donors.shape[2])
            predictions = contents.shards[0].projected.predictions
            width = predictions.count if predictions else 0
            return NetworkJudge(
                self.model, output, width, schema.thresholds if output else (), pool
            )
        assert contents.classifier
        wanted, positions = np.unique(np.maximum(rows, 0), return_inverse=True)
        own = np.arange(len(queries))[:, None]
        places = np.hstack([own, np.where(rows < 0, own, len(queries) + positions)])
        return ClassifierJudge(
            self.model,
            contents.classifier.output,
            schema.thresholds,
            frames=(queries.frame, read_frame(lookup.catalog, wanted)),
            names=schema.classifier_features,
            places=places.ravel(),
        )


@dataclass(frozen=True, kw_only=True)
class _Block:
    checker: Checker
    schema: Schema
    judge: Judge
    donors: np.ndarray  # (queries, donors, columns); see `walks.py`
    rows: np.ndarray  # of the donors, but for the first
    classes: np.ndarray  # of the donors, as users know them
    forced: np.ndarray

    def check(self) -> list[Checked | None]:
        values = as_numbers(self.schema, self.donors)
        gaps = gaps_between(self.schema, values[:, :1], values)
        numbering = _Numbering(self.checker.classes, self.judge.ranked)
        classes = numbering.of_names(self.classes)
        classes[:, 1:][self.rows < 0] = -1

        def judge(queries: np.ndarray, hybrids: np.ndarray) -> Scoring:
            scores, keys_of = self.judge(queries, queries[:, None] * classes.shape[1] + hybrids)
            return Scoring(scores, lambda chosen: numbering.of_keys(keys_of(chosen)))

        walked = Walker(
            judge=judge,
            classes=classes,
            values=values,
            gaps=gaps,
            forced=self.forced,
            aimed=self.checker.aimed,
        ).walk(with_even_if=self.checker.with_even_if)
        even_ifs, flips = (self._changes(each, gaps) for each in (walked.even_ifs, walked.flips))
        names = list(numbering.numbers)
        return [
            Checked(even_ifs[n], flips[n], names[walked.flipped_to[n]]) if agrees else None
            for n, agrees in enumerate(walked.agrees.tolist())
        ]

    def _changes(self, hybrids: np.ndarray, gaps: np.ndarray) -> list[list[Change]]:
        found: list[tuple[float, int, Change]] = []
        for position in np.flatnonzero(hybrids.any(axis=0)).tolist():
            queries = np.flatnonzero(hybrids[:, position])
            donors, own = hybrids[queries, position], queries * self.donors.shape[1]
            shown = [self.donors[queries, each, position].tolist() for each in (0, donors)]
            given = [self.judge.given(position, each) for each in (own, own + donors)]
            changes = map(
                partial(Change, position),
                self.rows[queries, donors - 1].tolist(),
                zip(*shown, strict=True),
                zip(given[0] or shown[0], given[1] or shown[1], strict=True),
            )
            found += zip(-gaps[queries, donors, position], queries.tolist(), changes, strict=True)
        by_query: list[list[Change]] = [[] for _ in hybrids]
        for _, query, change in sorted(found, key=lambda each: each[0]):
            by_query[query].append(change)
        return by_query


class _Numbering:
    """Classes as the walk takes them: those that the model scores come first, in its order."""

    def __init__(self, classes: QueryClasses, ranked: Sequence[Any]) -> None:
        self._classes, self._keys = classes, dict[Any, int]()
        self.numbers: dict[Any, int] = {}  # by the name that users know
        self.of_keys(np.array(ranked))

    def of_names(self, names: np.ndarray) -> np.ndarray:
        numbers = self.numbers
        found = [numbers.setdefault(name, len(numbers)) for name in names.ravel().tolist()]
        return np.array(found, np.int64).reshape(names.shape)

    def of_keys(self, keys: np.ndarray) -> np.ndarray:
        """From the model's own."""
        listed = keys.tolist()
        if new := [key for key in dict.fromkeys(listed) if key not in self._keys]:
            names = self._classes.named(self._classes.predicted(np.array(new), HYBRIDS).keys)
            self._keys.update(zip(new, self.of_names(names).tolist(), strict=True))
        return np.array([self._keys[key] for key in listed], np.int64)
