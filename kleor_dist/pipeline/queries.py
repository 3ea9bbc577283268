"""Checking queries, and projecting them into the space of a version."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.errors import InvalidInput
from kleor_dist.pipeline.projecting import project
from kleor_dist.pipeline.runners import Runner, run_all
from kleor_dist.projections.base import Projector, unprojected
from kleor_dist.sources.base import ShardSize
from kleor_dist.sources.checks import ClassKeys, Origin, as_array, as_classes, check_inputs
from kleor_dist.store.manifest import TEXT, Shard

_TASK_QUERIES = 1024
_BATCH_QUERIES = 256  # A model pads a smaller task to this.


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


def read_query_classes(targets: Any, count: int, like: Shard, origin: Origin) -> ClassKeys:
    """The queries' targets, in the form in which the cases' were given."""
    keys, width, scores = as_classes(targets, origin._replace(name=f"{origin.name}, as targets"))
    if len(keys) != count:
        raise InvalidInput(
            f"There are {count:,} queries but {len(keys):,} targets; give one for each."
        )
    columns = like.classes.count
    if width and columns not in (0, width):
        raise InvalidInput(
            f"The queries' targets have {width} columns, but the cases' have {columns}."
        )
    require_comparable(keys, like, "the queries' targets")
    return ClassKeys(keys, columns, scores if columns else None)


def read_against(against: Any, count: int, like: Shard) -> np.ndarray:
    """One class for each query, from one for all or one each."""
    values = as_array(against, "against")
    keys = as_classes(values.reshape(-1) if values.ndim == 0 else values, Origin("against")).keys
    if keys.dtype.kind == "U" and like.classes.keys.dtype != TEXT:
        with suppress(ValueError):  # A command line gives ids as text.
            keys = keys.astype(np.int64)
    if len(keys) not in (1, count):
        raise InvalidInput(f"against has {len(keys):,} classes; give one, or one for each query.")
    require_comparable(keys, like, "against")
    return np.broadcast_to(keys, count)


def settle_classes(
    given: ClassKeys | None, predicted: np.ndarray | None, count: int, like: Shard, *, needed: bool
) -> np.ndarray:
    """The queries' classes; masked if they are neither known nor needed."""
    if given:
        return given.keys
    if predicted is not None:
        require_comparable(predicted, like, "the queries' targets")
        return predicted
    if needed:
        raise InvalidInput(
            "This index has no classifier to predict the queries' classes; give their targets."
        )
    return np.ma.MaskedArray(np.full(count, -1), mask=True)


def require_comparable(classes: np.ndarray, like: Shard, name: str) -> None:
    kinds = [
        "names" if text else "ids"
        for text in (classes.dtype.kind == "U", like.classes.keys.dtype == TEXT)
    ]
    if kinds[0] != kinds[1]:
        raise InvalidInput(
            f"The cases have class {kinds[1]}, not {kinds[0]}; give {name} as {kinds[1]}."
        )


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
