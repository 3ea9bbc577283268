"""Fetching cases as they were indexed, and their features."""

import uuid
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput, NotFound, SourceChanged
from kleor_dist.sources import open_source
from kleor_dist.sources.base import Source
from kleor_dist.storage import Storage
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.manifest import Shard, StoredArray
from kleor_dist.store.versions import reading_version
from kleor_dist.store.zarr_arrays import read_array


def fetch_cases(catalog: Catalog, source: Source | None, rows: npt.ArrayLike) -> np.ma.MaskedArray:
    if catalog.contents.projection is None:
        return catalog.gather(rows, partial(_from_features, catalog))
    if source is None and not catalog.contents.source:
        raise NotFound(
            "The cases were an array, which no store holds; pass it as open_index(..., source=)."
        )
    return catalog.gather(
        rows, partial(_from_source, source or open_source(catalog.contents.source, {}))
    )


def _from_features(catalog: Catalog, shard: Shard, offsets: np.ndarray) -> np.ndarray:
    """Without a projection, the features hold the cases exactly."""
    features = catalog.read(shard.features).take(offsets, axis=0)
    return features.astype(shard.input_dtype).reshape(len(offsets), *shard.input_shape)


def _from_source(source: Source, shard: Shard, offsets: np.ndarray) -> np.ndarray:
    changed = (
        f"{shard.file or 'The array'} no longer holds the cases that were indexed; index it again."
    )
    try:
        inputs = source.fetch(shard.file, shard.offset, shard.offset + shard.rows)
    except InvalidInput as error:
        raise SourceChanged(f"{changed} {error}") from error
    if digest(inputs) != shard.input_digest:
        raise SourceChanged(changed)
    return inputs.take(offsets, axis=0)


def feature_array(catalog: Catalog) -> Any:
    import dask.array

    width = catalog.first_shard.features.shape[1:]
    arrays = [shard.features for shard in catalog.contents.shards]
    dtype, name = np.result_type(*{array.dtype for array in arrays}), f"features-{uuid.uuid4().hex}"
    read = partial(_read_features, catalog.storage, catalog.manifest.version, dtype)
    graph = {(name, number, 0): (partial(read, array),) for number, array in enumerate(arrays)}
    chunks = tuple(array.shape[0] for array in arrays), width
    return dask.array.Array(graph, name, chunks, dtype)


def _read_features(
    storage: Storage, version: int, dtype: np.dtype, array: StoredArray
) -> np.ndarray:
    with reading_version(storage, version):
        return read_array(storage, array).astype(dtype)
