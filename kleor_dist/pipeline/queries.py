"""Checking queries, and projecting them into the space of a version."""

import math
from functools import partial
from typing import Any

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.errors import InvalidInput
from kleor_dist.pipeline.projecting import project
from kleor_dist.pipeline.runners import Runner, run_all
from kleor_dist.projections.base import Projector, unprojected
from kleor_dist.sources.base import ShardSize
from kleor_dist.sources.checks import Origin, as_array, as_classes, check_inputs
from kleor_dist.store.manifest import TEXT, Shard

_TASK_QUERIES = 1024


def shape_queries(inputs: Any, like: Shard) -> np.ndarray:
    """The queries in the cases' shape. They may come flat, or differ by axes of length 1."""
    queries, expected = as_array(inputs, "The queries"), like.input_shape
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


def read_query_classes(targets: Any, count: int, like: Shard, origin: Origin) -> np.ndarray:
    keys, width = as_classes(targets, origin._replace(name=f"{origin.name}, as targets"))
    if len(keys) != count:
        raise InvalidInput(
            f"There are {count:,} queries but {len(keys):,} targets; give one for each."
        )
    if width and like.classes.count not in (0, width):
        raise InvalidInput(
            f"The queries' targets have {width} columns, but the cases' have {like.classes.count}."
        )
    return keys


def require_comparable(classes: np.ndarray, like: Shard) -> None:
    kinds = [
        "names" if text else "ids"
        for text in (classes.dtype.kind == "U", like.classes.keys.dtype == TEXT)
    ]
    if kinds[0] != kinds[1]:
        raise InvalidInput(
            f"The queries have class {kinds[0]}, but the cases have class {kinds[1]}; "
            f"give the queries' targets as {kinds[1]}."
        )


def project_queries(
    runner: Runner, projector: Projector, queries: np.ndarray, like: Shard, origin: Origin
) -> tuple[np.ndarray, np.ndarray | None]:
    """Features, and predicted classes if there is a classifier."""
    if projector is unprojected:
        return project(projector, queries, origin)[0], None
    step = min(_TASK_QUERIES, ShardSize(None, like.row_bytes).rows_for(queries[0].nbytes))
    blocks = spans(len(queries), step)
    tasks = [
        partial(
            project, projector, queries[span], origin._replace(offset=origin.offset + span.start)
        )
        for span in blocks
    ]
    results = run_all(runner, tasks, "Projecting", "queries", [s.stop - s.start for s in blocks])
    features = np.concatenate([features for features, _ in results])
    if features.shape[1] != like.features.shape[1]:
        raise InvalidInput(
            f"The projection gave {features.shape[1]} features, "
            f"but the cases have {like.features.shape[1]}."
        )
    predictions = [classes.keys for _, classes in results if classes]
    return features, np.concatenate(predictions) if predictions else None
