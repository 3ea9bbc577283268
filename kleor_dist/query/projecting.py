"""Checking queries, and projecting them into the space of a version."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.runners import Runner, run_all, threads_of
from kleor_dist.images import pictures
from kleor_dist.images.pictures import pictures_of
from kleor_dist.log import log
from kleor_dist.models.base import Projector, unprojected
from kleor_dist.models.classifiers.predicting import Classifier
from kleor_dist.models.projecting import project, require_readable
from kleor_dist.schema.batches import Batch, ClassKeys
from kleor_dist.schema.checks import Origin, as_array, check_inputs
from kleor_dist.schema.features import UNSEEN, codes_of, recoded, to_features, to_rows
from kleor_dist.schema.predictions import Predicted, predicted
from kleor_dist.schema.records import Schema
from kleor_dist.sources.base import ShardSize
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import search_metric
from kleor_dist.store.manifest import Contents, StoredClassifier

_TASK_QUERIES = 1024
_BATCH_QUERIES = 256  # A model pads a smaller task to this.
_CLASSIFIED_QUERIES = 2**14


def searchable(catalog: Catalog, batch: Batch, *, projected: bool) -> np.ndarray:
    """The queries as the projection takes them, or for a table as the search does."""
    contents, like = catalog.contents, catalog.first_shard
    if contents.searches_columns and not projected and len(batch):
        _warn_of_unseen(batch, contents.schema)
        return to_features(batch.inputs, batch.columns, contents.schema)
    if (
        batch.inputs.dtype.hasobject
        and len(batch)
        and contents.projection
        and not projected
        and (batch.columns or batch.inputs.ndim == 1)
    ):
        return batch.inputs  # Texts or pictures, which have been read as the cases were.
    queries = shape_queries(
        batch.inputs, like.features.shape[1:] if projected else like.input_shape
    )
    if contents.searches_columns and projected:
        return search_metric(contents).unscaled(queries.astype(np.float64))
    if contents.reading.image_shape and len(queries) and not projected:
        require_raw_pixels(queries)
        if contents.reading.model_decodes:
            return pictures_of(list(queries), like.input_shape, contents.reading.resize)
    return queries


def as_shown(contents: Contents, batch: Batch) -> np.ndarray:
    """The queries in the form of `Index.cases`."""
    if contents.schema.columns and batch.columns:
        return to_rows(batch.inputs, batch.columns, contents.schema)
    if batch.inputs.dtype.hasobject:
        return pictures.as_shown(batch.inputs)
    return shape_queries(batch.inputs, contents.shards[0].input_shape)


def _warn_of_unseen(batch: Batch, schema: Schema) -> None:
    for values, own, column in zip(batch.inputs.T, batch.columns, schema.columns, strict=True):
        if not column.is_category:
            continue
        if len(unseen := values[recoded(values, codes_of(own, column)) == UNSEEN]):
            name, count = (own.categories or ())[int(unseen[0])], len(np.unique(unseen))
            others = f" The queries have {count:,} such values." * (count > 1)
            log.warning("No case has %s %r, so it matches none.%s", column.name, name, others)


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


def project_queries(
    runner: Runner,
    projector: Projector,
    contents: Contents,
    queries: np.ndarray,
    targets: np.ndarray | None,
    origin: Origin,
) -> tuple[np.ndarray, Predicted | None]:
    """Features, and the classes if the model predicts any."""
    if projector is unprojected or contents.projection is None:
        return project(projector, queries, None, origin).features, None
    like, output = contents.shards[0], contents.projection.output
    fitting = ShardSize(None, like.row_bytes).rows_for(queries[:1].nbytes)
    each_thread = -(-len(queries) // threads_of(runner.workers()))
    blocks = spans(len(queries), min(fitting, _TASK_QUERIES, max(_BATCH_QUERIES, each_thread)))
    tasks = [
        partial(
            project,
            projector,
            queries[span],
            None if targets is None else targets[span],
            origin._replace(offset=origin.offset + span.start),
            output,
        )
        for span in blocks
    ]
    results = run_all(runner, tasks, "Projecting", "queries", [s.stop - s.start for s in blocks])
    for span, result in zip(blocks, results, strict=True):
        require_readable(queries[span], result.unreadable, "mend or remove it")
    features = np.concatenate([result.features for result in results])
    if features.shape[1] != like.features.shape[1]:
        raise InvalidInput(
            f"The projection gave {features.shape[1]} features, "
            f"but the cases have {like.features.shape[1]}."
        )
    thresholds = contents.schema.thresholds if output else ()  # Format 1 cut only given targets.
    return features, _joined([predicted(each.output, each.scored, thresholds) for each in results])


def classify_queries(
    runner: Runner, classifier: Classifier, stored: StoredClassifier, schema: Schema, batch: Batch
) -> Predicted | None:
    """Few are classified here, as sending the classifier to a worker would take longer."""
    inputs, origin = batch.for_classifier, batch.origin
    blocks = spans(len(batch), _CLASSIFIED_QUERIES)
    tasks = [
        partial(
            classifier.predict,
            inputs[span],
            origin._replace(offset=origin.offset + span.start),
            stored.output,
            schema.thresholds,
        )
        for span in blocks
    ]
    if len(tasks) == 1:
        return tasks[0]()
    return _joined(
        run_all(runner, tasks, "Classifying", "queries", [s.stop - s.start for s in blocks])
    )


def _joined(parts: Sequence[Predicted | None]) -> Predicted | None:
    if not (found := [each for each in parts if each]):
        return None
    confidence = [each.confidence for each in found if each.confidence is not None]
    keys = np.concatenate([each.classes.keys for each in found])
    return Predicted(ClassKeys(keys), np.concatenate(confidence) if confidence else None)
