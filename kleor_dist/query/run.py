"""Explaining from top to bottom: check, find the classes, project, search."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.execution.runners import InProcess, Runner
from kleor_dist.limits import MAX_MAGNITUDE
from kleor_dist.log import log
from kleor_dist.models.base import Projector, unprojected
from kleor_dist.models.stored import GivenProjection, stored_projector
from kleor_dist.query import partition_cache, rounds
from kleor_dist.query.classes import QueryClasses
from kleor_dist.query.methods import METHODS, Method
from kleor_dist.query.options import ExplainOptions
from kleor_dist.query.projecting import project_queries, searchable
from kleor_dist.query.rounds import Answer, Queries
from kleor_dist.query.scheduling import Searcher, SearchScope
from kleor_dist.schema.batches import Batch, ClassKeys
from kleor_dist.schema.checks import Origin
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.summary import NO_CLASSES
from kleor_dist.threads import cached_property


class Runtime(NamedTuple):
    """What an index needs that no store holds."""

    runner: Runner
    projection: GivenProjection  # with the device
    distance: Callable[..., Any] | None = None

    def portable(self) -> "Runtime":
        """For another process: without the client, or a model that the store has."""
        return Runtime(InProcess(), replace(self.projection, archive=None), self.distance)


class Answered(NamedTuple):
    answer: Answer
    classes: np.ndarray  # the queries'; masked if they are neither known nor needed
    unknown_class: np.ndarray  # a flag for each query that got no answer for that reason

    def about(self, chosen: np.ndarray) -> "Answered":
        answer = Answer._make([*(each[chosen] for each in self.answer[:-1]), self.answer.work])
        return Answered(answer, self.classes[chosen], self.unknown_class[chosen])


class OpenVersion:
    """One version, ready to answer. `refresh` swaps it whole, under any other threads."""

    def __init__(self, runtime: Runtime, catalog: Catalog, reader: str = "") -> None:
        self.runtime, self.catalog, self._reader = runtime, catalog, reader or uuid.uuid4().hex

    def followed_by(self, catalog: Catalog) -> "OpenVersion":
        latest = OpenVersion(self.runtime, catalog, self._reader)
        if "_searcher" in vars(self) and catalog.contents.shards:
            # Claim its partitions now, so that those which both versions have stay open.
            with suppress(InvalidInput):  # A query will raise it.
                _ = latest._searcher
        return latest

    def close(self) -> None:
        self.runtime.runner.everywhere(partial(partition_cache.release_reader, self._reader))

    def scope_of(self, catalog: Catalog) -> SearchScope:
        runtime = self.runtime
        return SearchScope.whole(catalog, runtime.projection.device, runtime.distance, self._reader)

    def explain(self, batch: Batch, targets: Any, options: ExplainOptions) -> Answered:
        """`targets` are given apart from the batch, and then count instead of its own."""
        catalog, method, origin = self.catalog, METHODS[options["method"]], batch.origin
        has_against = options["against"] is not None or batch.against is not None
        self._require_usable(method, has_against=has_against)
        queries = searchable(catalog, batch, projected=options["projected"])
        count = len(queries)
        excluded = _excluded(catalog, options["exclude"], count)
        if count == 0:
            return Answered(Answer.empty(0, options["k"]), np.empty(0, np.int64), np.empty(0, bool))
        against = self._classes_of("against", options["against"], batch.against, count, origin)
        given = self._classes_of("targets", targets, batch.targets, count, origin)
        if given is None and not catalog.first_shard.projected.predictions:
            given = self._label_classes(batch)

        with catalog.reading():
            self.runtime.runner.check(catalog.storage)
            features, predicted = self._project(
                queries, given, origin, projected=options["projected"]
            )
            classes = self._settle(given, predicted, count, origin)
            needed = method.needs_classes(has_against=has_against)
            if needed and np.ma.is_masked(classes):
                column = catalog.contents.reading.roles.get("targets", "targets")
                raise InvalidInput(
                    "This index has no classifier to predict the queries' classes; give their "
                    f"targets, as values or in a column {column!r}."
                )
            if against is not None and not np.ma.is_masked(classes):
                own = classes == against.keys
                origin.refuse(own, "against is the query's own class; choose another")
            request = Queries(
                features=features,
                classes=np.ma.getdata(classes),
                excluded=excluded,
                k=options["k"],
                against=None if against is None else against.keys,
            )
            answer = Answer.join(self._searcher.run(partial(rounds.answer, method), request))
        unknown = self._classes.unknown_names(classes) & needed
        if unknown.any():
            log.warning("No case has class %r, so it gets no answer.", classes[unknown][0].item())
            answer.clear(unknown)
        return Answered(answer, classes, unknown)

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
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Features, and the predicted classes if there is a classifier."""
        if self.catalog.contents.searches_columns:
            with np.errstate(over="ignore"):
                large = np.abs(self._searcher.metric.scaled(queries)) > MAX_MAGNITUDE
            origin.refuse(large.any(axis=1), "a value is too far from the cases'; rescale the data")
            return queries, None
        return project_queries(
            self.runtime.runner,
            unprojected if projected else self._projector,
            queries,
            None if targets is None else targets.for_projection,
            self.catalog.first_shard,
            origin,
        )

    def _settle(
        self, given: ClassKeys | None, predicted: np.ndarray | None, count: int, origin: Origin
    ) -> np.ndarray:
        if given is not None:
            return given.keys
        if predicted is None:
            return np.ma.MaskedArray(np.full(count, -1), mask=True)
        classes = self._classes.predicted(predicted, origin)
        return self._classes.matched(classes, "the queries' targets").keys

    @cached_property
    def _classes(self) -> QueryClasses:
        return QueryClasses(self.catalog.classes, self.catalog.contents.schema.thresholds)

    @cached_property
    def _searcher(self) -> Searcher:
        return Searcher(self.runtime.runner, self.scope_of(self.catalog))

    @cached_property
    def _projector(self) -> Projector:
        stored = self.catalog.contents.projection
        return stored_projector(self.catalog.storage, stored, self.runtime.projection)


def _excluded(catalog: Catalog, exclude: Any, count: int) -> np.ndarray:
    rows = np.full(count, -1) if exclude is None else catalog.as_rows(exclude, "exclude")
    if rows.shape != (count,):
        raise InvalidInput(
            f"exclude has shape {rows.shape}; give one row for each of {count} queries."
        )
    return rows
