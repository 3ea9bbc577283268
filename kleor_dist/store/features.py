"""A stored shard as the search takes it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import numpy as np

from kleor_dist.kernels.distance_names import power_of
from kleor_dist.kernels.metrics import Metric
from kleor_dist.schema.features import metric_of, to_features
from kleor_dist.schema.records import Schema
from kleor_dist.store.fs import Storage
from kleor_dist.store.fs.disk import Disk
from kleor_dist.store.manifest import Contents, Shard
from kleor_dist.store.zarr_arrays import read_array

_PARALLEL_DOWNLOADS = 4

ClassReader = Callable[[Storage, Shard], np.ndarray]


def search_metric(contents: Contents) -> Metric:
    if contents.searches_columns:
        return metric_of(contents.schema, contents.distance)
    return Metric(power_of(contents.distance))


def searched_features(storage: Storage, shard: Shard, schema: Schema) -> np.ndarray:
    stored = read_array(storage, shard.features)
    return to_features(stored, shard.columns, schema) if shard.scaling else stored


def predicted_classes(storage: Storage, shard: Shard) -> np.ndarray:
    """Cases that have no classes are all of one, which serves to find similar ones."""
    return (
        read_array(storage, shard.classes.keys) if shard.classes else np.zeros(shard.rows, np.int64)
    )


def stacked(
    storage: Storage, shards: Sequence[Shard], schema: Schema, classes_of: ClassReader
) -> tuple[np.ndarray, np.ndarray]:
    """The features and classes of the rows that were not skipped, one shard after another."""
    starts = [0, *accumulate(shard.rows - len(shard.skipped) for shard in shards)]
    dtype = np.result_type(*{shard.features.dtype for shard in shards})
    features = np.empty((starts[-1], shards[0].features.shape[1]), dtype)

    def read(shard: Shard, start: int) -> np.ndarray:
        eligible = shard.eligible if shard.skipped else slice(None)
        rows = searched_features(storage, shard, schema)[eligible]
        features[start : start + len(rows)] = rows
        return np.array(classes_of(storage, shard)[eligible])  # A view would hold its file open.

    with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
        each = map if isinstance(storage, Disk) else pool.map
        return features, np.concatenate(list(each(read, shards, starts)))
