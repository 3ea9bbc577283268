"""Checking queries, and projecting them into the space of a version."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.runners import Runner, run_all
from kleor_dist.log import log
from kleor_dist.models.base import Projector, unprojected
from kleor_dist.models.stored import project
from kleor_dist.schema import Reading
from kleor_dist.sources.base import ShardSize
from kleor_dist.sources.checks import (
    WHOLE_NUMBER,
    ClassKeys,
    Origin,
    as_array,
    as_classes,
    check_inputs,
)
from kleor_dist.store.manifest import TEXT, Contents, Shard

_TASK_QUERIES = 1024
_BATCH_QUERIES = 256  # A model pads a smaller task to this.


def query_reading(contents: Contents, roles: dict[str, str]) -> Reading:
    """Reads other files as the version's were read, however little they show of their types."""
    cases, table = contents.reading, contents.table
    features, categorical = (table.names, table.categorical) if table else (cases.features, ())
    return Reading(
        roles,
        features,
        categorical,
        cases.image_shape,
        for_model=cases.for_model,
        indexed_roles=cases.roles,
    )


def require_raw_pixels(queries: np.ndarray) -> None:
    if queries.dtype.kind == "f" and (queries.min() < 0 or 0 < queries.max() <= 1):
        raise InvalidInput(
            "The cases were image files, so give the queries' pixels as 0 to 255; "
            "the index applies its own preprocess."
        )


def shape_queries(inputs: Any, expected: tuple[int, ...]) -> np.ndarray:
    """The queries in the cases' shape. They may come flat, or differ by axes of length 1."""
    queries = as_array(inputs, "The queries")
    if queries.shape == (0,):
        return queries.reshape(0, *expected)
    given = queries.shape[1:]
    alike = [n for n in given if n != 1] == [n for n in expected if n != 1]
    if not given or not (alike or given == (math.prod(expected),)):
        raise InvalidInput(
            f"The queries have shape {queries.shape}, but this index takes "
            f"(queries, {', '.join(map(str, expected))})."
        )
    check_inputs(queries.shape, queries.dtype, "The queries")
    return queries.reshape(len(queries), *expected)


class QueryClasses(NamedTuple):
    """Puts the queries' classes in the form that the cases' have."""

    like: Shard
    known: Callable[[], np.ndarray]  # the cases' classes, which take some reading

    def targets(self, targets: Any, count: int, origin: Origin) -> ClassKeys:
        origin = origin._replace(name=f"{origin.name}, as targets")
        keys, width, scores = as_classes(targets, origin)
        if len(keys) != count:
            raise InvalidInput(
                f"There are {count:,} queries but {len(keys):,} targets; give one for each."
            )
        columns = self.like.classes.count
        if width and columns not in (0, width):
            raise InvalidInput(
                f"The queries' targets have {width} columns, but the cases' have {columns}."
            )
        keys = self._comparable(keys, "the queries' targets")
        return ClassKeys(keys, columns, scores if columns else None)

    def against(self, against: Any, count: int) -> np.ndarray:
        """One class for each query, from one for all or one each."""
        keys = as_classes(np.atleast_1d(as_array(against, "against")), Origin("against")).keys
        if len(keys) not in (1, count):
            raise InvalidInput(
                f"against has {len(keys):,} classes; give one, or one for each query."
            )
        return np.broadcast_to(self._comparable(keys, "against"), count)

    def settle(
        self, given: ClassKeys | None, predicted: np.ndarray | None, count: int, *, needed: bool
    ) -> np.ndarray:
        """The queries' classes; masked if they are neither known nor needed."""
        if given:
            return given.keys
        if predicted is not None:
            return self._comparable(predicted, "the queries' targets")
        if needed:
            raise InvalidInput(
                "This index has no classifier to predict the queries' classes; give their targets."
            )
        return np.ma.MaskedArray(np.full(count, -1), mask=True)

    def warn_of_unknown(self, names: np.ndarray) -> None:
        """A misspelt class still gets a NUN, which may be of the class that was meant."""
        if len(names) and len(unknown := np.setdiff1d(names, self.known().astype(str))):
            log.warning("No case has class %r, so all cases are unlike it.", unknown[0].item())

    def _comparable(self, classes: np.ndarray, name: str) -> np.ndarray:
        """Class 3 is class "3": a file or command line cannot show which it means."""
        named = self.like.classes.keys.dtype == TEXT
        if named == (classes.dtype.kind == "U"):
            return classes
        if not named and all(re.fullmatch(WHOLE_NUMBER, key) for key in np.unique(classes)):
            return classes.astype(np.int64)
        text = classes.astype(str)
        if self.like.classes.count or not np.isin(text, self.known().astype(str)).any():
            theirs, ours = ("names", "ids") if named else ("ids", "names")
            raise InvalidInput(
                f"The cases have class {theirs}, not {ours}; give {name} as {theirs}."
            )
        return text


def project_queries(
    runner: Runner,
    projector: Projector,
    queries: np.ndarray,
    targets: ClassKeys | None,
    like: Shard,
    origin: Origin,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Features, and predicted classes if there is a classifier."""
    if projector is unprojected:
        return project(projector, queries, None, origin).features, None
    fitting = ShardSize(None, like.row_bytes).rows_for(queries[0].nbytes)
    each_thread = -(-len(queries) // sum(worker.threads for worker in runner.workers()))
    blocks = spans(len(queries), min(fitting, _TASK_QUERIES, max(_BATCH_QUERIES, each_thread)))
    tasks = [
        partial(
            project,
            projector,
            queries[span],
            targets and targets.about(span),
            origin._replace(offset=origin.offset + span.start),
        )
        for span in blocks
    ]
    results = run_all(runner, tasks, "Projecting", "queries", [s.stop - s.start for s in blocks])
    features = np.concatenate([result.features for result in results])
    if features.shape[1] != like.features.shape[1]:
        raise InvalidInput(
            f"The projection gave {features.shape[1]} features, "
            f"but the cases have {like.features.shape[1]}."
        )
    predictions = [result.predictions.keys for result in results if result.predictions]
    return features, np.concatenate(predictions) if predictions else None
