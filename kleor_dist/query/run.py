"""Explaining from top to bottom: check, find the classes, project, search."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.execution.runners import InProcess, Runner
from kleor_dist.limits import MAX_MAGNITUDE
from kleor_dist.log import log
from kleor_dist.models.base import Projector, unprojected
from kleor_dist.models.classifiers.stored import GivenClassifier
from kleor_dist.models.given import GivenProjection
from kleor_dist.models.stored import stored_projector
from kleor_dist.query import partition_cache, rounds
from kleor_dist.query.checking import UNLIKE_CASES, Checker
from kleor_dist.query.classes import QueryClasses
from kleor_dist.query.constraints import Constraint
from kleor_dist.query.exclusions import excluded_rows
from kleor_dist.query.methods import METHODS, Method
from kleor_dist.query.options import ExplainOptions
from kleor_dist.query.permits import QueryConstraints
from kleor_dist.query.projecting import as_shown, classify_queries, project_queries, searchable
from kleor_dist.query.rounds import Answer, Queries
from kleor_dist.query.scheduling import Searcher, SearchScope
from kleor_dist.schema.batches import Batch, ClassKeys
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.predictions import Predicted
from kleor_dist.sources.base import Source
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.manifest import Contents
from kleor_dist.store.summary import NO_CLASSES

_QUERIES_FOR_EACH_NUN = 25


class Runtime(NamedTuple):
    """What an index needs that no store holds."""

    runner: Runner
    projection: GivenProjection  # with the device
    distance: Callable[..., Any] | None = None
    classifier: GivenClassifier | None = None

    def portable(self) -> "Runtime":
        """For another process: without the client, or a model that the store has."""
        return self._replace(runner=InProcess(), projection=replace(self.projection, archive=None))


class Answered(NamedTuple):
    answer: Answer
    classes: np.ndarray  # the queries'; masked if they are neither known nor needed
    unknown_class: np.ndarray  # a flag for each query that got no answer for that reason
    confidence: np.ndarray  # the model's, in each query's class; NaN if it gave none

    def about(self, chosen: np.ndarray) -> "Answered":
        answer = Answer._make([*(each[chosen] for each in self.answer[:-1]), self.answer.work])
        return Answered(
            answer, self.classes[chosen], self.unknown_class[chosen], self.confidence[chosen]
        )


class OpenVersion:
    """One version, ready to answer. `refresh` swaps it whole, under any other threads."""

    def __init__(self, runtime: Runtime, catalog: Catalog, reader: str = "") -> None:
        self.runtime, self.catalog, self._reader = runtime, catalog, reader or uuid.uuid4().hex

    def followed_by(self, catalog: Catalog) -> "OpenVersion":
        latest = OpenVersion(self.runtime, catalog, self._reader)
        if "searcher" in vars(self) and catalog.contents.shards:
            # Claim its partitions now, so that those which both versions have stay open.
            with suppress(InvalidInput):  # A query will raise it.
                _ = latest.searcher
        return latest

    def close(self) -> None:
        self.runtime.runner.everywhere(partial(partition_cache.release_reader, self._reader))

    def scope_of(self, catalog: Catalog) -> SearchScope:
        runtime = self.runtime
        return SearchScope.whole(
            catalog, runtime.projection.options.device, runtime.distance, self._reader
        )

    def explain(
        self,
        batch: Batch,
        targets: Any,
        options: ExplainOptions,
        *,
        constraints: Sequence[Constraint],
        source: Source | None,
    ) -> Answered:
        """`targets` are given apart from the batch, and then count instead of its own."""
        catalog, method, origin = self.catalog, METHODS[options["method"]], batch.origin
        has_against = _has_against(batch, options)
        self._require_usable(method, has_against=has_against)
        queries = searchable(catalog, batch, projected=options["projected"])
        count = len(queries)
        excluded = excluded_rows(catalog, batch, options)
        if count == 0:
            classes = catalog.named(np.empty(0, np.int64))
            return Answered(Answer.empty(0, options["k"]), classes, np.empty(0, bool), np.empty(0))
        against = self._classes_of("against", options["against"], batch.against, count, origin)
        given = self._classes_of("targets", targets, batch.targets, count, origin)
        if given is None and catalog.contents.queries_go_by_label:
            given = self._label_classes(batch)

        with catalog.reading():
            self.runtime.runner.check(catalog.storage)
            features, predicted = self._project(
                queries, given, origin, projected=options["projected"]
            )
            if catalog.contents.classifier:
                predicted = None if given or options["projected"] else self._classify(batch)
            classes, confidence = self._settle(given, predicted, count, origin)
            needed = method.needs_classes(has_against=has_against)
            if needed and np.ma.is_masked(classes):
                raise _without_classes(catalog.contents)
            if against is not None and not np.ma.is_masked(classes):
                own = classes == against.keys
                origin.refuse(own, "against is the query's own class; choose another")
            request = Queries(
                features=features,
                classes=np.ma.getdata(classes),
                excluded=excluded,
                k=options["k"],
                against=None if against is None else against.keys,
                constraints=QueryConstraints.of(constraints, batch, catalog, source),
                unlike=UNLIKE_CASES if self._can_check(options) else 1,
            )
            answer = Answer.join(self.searcher.run(partial(rounds.answer, method), request))
        unknown = self._classes.unknown_names(classes) & needed
        if unknown.any():
            log.warning("No case has class %r, so it gets no answer.", classes[unknown][0].item())
            answer.clear(unknown)
        if catalog.contents.projection and method.finds_nun and not constraints:
            _warn_of_shared_nuns(answer.nun_rows, features, len(catalog))
        return Answered(answer, catalog.named(classes), unknown, confidence)

    def checker(
        self, batch: Batch, options: ExplainOptions, constraints: Sequence[Constraint]
    ) -> Checker | None:
        """None unless a model is at hand that takes the table's columns."""
        if not self._can_check(options):
            return None
        stored, given = self.catalog.contents.classifier, self.runtime.classifier
        return Checker(
            runner=self.runtime.runner,
            model=given.as_recorded(stored) if given and stored else self._projector,
            classes=self._classes,
            constraints=constraints,
            aimed=_has_against(batch, options),
            with_even_if=METHODS[options["method"]].finds_semi_factuals,
        )

    def _can_check(self, options: ExplainOptions) -> bool:
        contents = self.catalog.contents
        # Classes that were given may be numbered in another way than a network's.
        has_own = contents.predicts and not contents.classes_were_given
        is_at_hand = self.runtime.classifier if contents.classifier else has_own
        is_wanted = options["check"] and METHODS[options["method"]].finds_nun
        return bool(
            is_wanted and is_at_hand and contents.schema.columns and not options["projected"]
        )

    def _require_usable(self, method: Method, *, has_against: bool) -> None:
        if has_against and not method.finds_nun:
            raise InvalidInput(
                f'"{method.name}" takes any class; use "counterfactual" with against.'
            )
        if method.finds_nun and self.catalog.first_shard.classes is None:
            raise InvalidInput(
                f'The cases have no targets, so only the method "similar" works. {NO_CLASSES}.'
            )

    def _classes_of(
        self, role: str, given: Any, own: ClassKeys | None, count: int, origin: Origin
    ) -> ClassKeys | None:
        found = own if given is None else self._classes.given(role, given, count, origin)
        return None if found is None else self._classes.matched(found, f"the queries' {role}")

    def _label_classes(self, batch: Batch) -> ClassKeys | None:
        """Without a model, an image's label is its class, as it was for the cases."""
        if batch.labels is None or np.ma.is_masked(batch.labels):
            return None
        return self._classes_of(
            "targets", np.ma.getdata(batch.labels), None, len(batch), batch.origin
        )

    def _project(
        self, queries: np.ndarray, targets: ClassKeys | None, origin: Origin, *, projected: bool
    ) -> tuple[np.ndarray, Predicted | None]:
        """Features, and the classes if the model predicts any."""
        if self.catalog.contents.searches_columns:
            with np.errstate(over="ignore"):
                large = np.abs(self.searcher.metric.scaled(queries)) > MAX_MAGNITUDE
            origin.refuse(large.any(axis=1), "a value is too far from the cases'; rescale the data")
            return queries, None
        return project_queries(
            self.runtime.runner,
            unprojected if projected else self._projector,
            self.catalog.contents,
            queries,
            None if targets is None else targets.for_projection,
            origin,
        )

    def _classify(self, batch: Batch) -> Predicted | None:
        contents, given = self.catalog.contents, self.runtime.classifier
        if not (given and contents.classifier):
            return None
        if not contents.schema.input_names:
            batch = replace(batch, inputs=as_shown(contents, batch))
        classifier, runner = given.as_recorded(contents.classifier), self.runtime.runner
        return classify_queries(runner, classifier, contents.classifier, contents.schema, batch)

    def _settle(
        self, given: ClassKeys | None, predicted: Predicted | None, count: int, origin: Origin
    ) -> tuple[np.ndarray, np.ndarray]:
        """The queries' classes, and the model's confidence in them."""
        unsure = np.full(count, np.nan)
        if given is not None:
            return given.keys, unsure
        if predicted is None:
            return np.ma.MaskedArray(np.full(count, -1), mask=True), unsure
        classes = self._classes.predicted(predicted.classes.keys, origin).keys
        confidence = unsure if predicted.confidence is None else predicted.confidence
        return classes, confidence.astype(float)

    @cached_property
    def _classes(self) -> QueryClasses:
        return QueryClasses(self.catalog.classes, self.catalog.contents.schema.thresholds)

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.runtime.runner, self.scope_of(self.catalog))

    @cached_property
    def _projector(self) -> Projector:
        stored = self.catalog.contents.projection
        return stored_projector(self.catalog.storage, stored, self.runtime.projection)


def _has_against(batch: Batch, options: ExplainOptions) -> bool:
    return options["against"] is not None or batch.against is not None


def _without_classes(contents: Contents) -> InvalidInput:
    column = contents.reading.roles.get("targets", "targets")
    if contents.classifier:
        return InvalidInput(
            f"No store holds a classifier. Give the {contents.classifier.description} again, "
            "as open_index(..., classifier=) or --classifier; or give the queries' targets."
        )
    if contents.labels_are_classes:
        column = contents.reading.roles.get("labels", "labels").replace("labels", "label")
    return InvalidInput(
        "This index has no classifier to predict the queries' classes; give their targets, as "
        f"values or in a column {column!r}."
    )


def _warn_of_shared_nuns(nuns: np.ndarray, features: np.ndarray, cases: int) -> None:
    """Few NUNs for each class are natural only among few cases, or for queries that are alike."""
    distinct = len(np.unique(nuns))
    enough = _QUERIES_FOR_EACH_NUN * max(2, distinct)
    if (
        min(len(nuns), cases // 4) >= enough
        and nuns.min() >= 0
        and len(np.unique(features, axis=0)) >= enough // 2
    ):
        log.warning(
            "These %d queries share %d NUNs, so the features tell little but the class, as after a "
            'softmax or a collapsed last layer. Build with an earlier layer: "penultimate", or the '
            "name of one before it.",
            len(nuns),
            distinct,
        )
