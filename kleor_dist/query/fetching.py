"""Fetching cases as they were indexed, and their features."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput, NotFound, SourceChanged
from kleor_dist.images.pictures import Picture
from kleor_dist.kernels.metrics import Metric
from kleor_dist.query.reading import encode_alone, query_reading
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import with_stand_ins
from kleor_dist.schema.features import to_rows
from kleor_dist.schema.records import Schema
from kleor_dist.sources import open_source
from kleor_dist.sources.base import HoldsImages, Source
from kleor_dist.sources.files import FileSource
from kleor_dist.store.catalog import Catalog, Wanted
from kleor_dist.store.features import search_metric, searched_features
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Contents, Shard
from kleor_dist.store.versions import reading_version

if TYPE_CHECKING:
    import dask.array


def reopen_source(contents: Contents, source: Any) -> Source:
    reading = replace(
        query_reading(contents, {}),
        metadata=(),
        for_classifier=None,
        skip_errors=contents.reading.skip_errors,
    )
    return open_source(source, reading)


def fetch_cases(catalog: Catalog, source: Source | None, rows: npt.ArrayLike) -> np.ma.MaskedArray:
    contents = catalog.contents
    if contents.projection is None:
        cases = catalog.gather(rows, partial(_from_features, catalog))
    elif source or contents.source:
        source = source or reopen_source(contents, contents.source)
        cases = catalog.gather_by_file(rows, partial(_from_source, catalog, source))
    else:
        raise NotFound(
            "The cases were not files, and no store holds them; "
            "pass them as open_index(..., source=)."
        )
    if catalog.skipped:
        cases[np.isin(np.asarray(rows), list(catalog.skipped))] = np.ma.masked
    return cases


def require_files(catalog: Catalog, source: Source | None) -> None:
    """That the first is there, which shows whether the source has moved."""
    contents, first = catalog.contents, catalog.first_shard
    source = source or reopen_source(contents, contents.source)
    if isinstance(source, FileSource) and not source.has(first.file):
        raise _changed(first.file)


def _from_features(catalog: Catalog, shard: Shard, offsets: np.ndarray) -> np.ndarray:
    """Without a projection, the features hold the cases exactly."""
    features = catalog.read(shard.features).take(offsets, axis=0)
    if shard.columns:
        return to_rows(features, shard.columns, catalog.contents.schema)
    return features.astype(shard.input_dtype).reshape(len(offsets), *shard.input_shape)


def _from_source(catalog: Catalog, source: Source, wanted: Sequence[Wanted]) -> list[np.ndarray]:
    """All from one file, in one pass: many a format can only be read from its start."""
    first = wanted[0][0]
    try:
        if first.images and isinstance(source, HoldsImages):
            return _images(catalog, source, wanted)
        shards = [slice(shard.offset, shard.offset + shard.rows) for shard, _ in wanted]
        return [
            _as_indexed(catalog, source, shard, raw).take(offsets, axis=0)
            for (shard, offsets), raw in zip(wanted, source.fetch(first.file, shards), strict=True)
        ]
    except InvalidInput as error:
        raise _changed(first.file, f" {error}") from error


def _as_indexed(catalog: Catalog, source: Source, shard: Shard, raw: RawBatch | None) -> np.ndarray:
    inputs = None if raw is None else encode_alone(catalog, raw, source.reading).inputs
    if inputs is None or len(inputs) != shard.rows:
        raise _changed(shard.file)
    inputs = with_stand_ins(inputs, dict(shard.skipped))
    if digest(inputs) != shard.input_digest:
        raise _changed(shard.file)
    return inputs


def _images(catalog: Catalog, source: HoldsImages, wanted: Sequence[Wanted]) -> list[np.ndarray]:
    keys = [_image_keys(catalog, shard, offsets) for shard, offsets in wanted]
    first, names = wanted[0][0], {name for each in keys for _, name in each.values()}
    found, pieces = source.fetch_images(first.file, sorted(names)), []
    for own, (_, offsets) in zip(keys, wanted, strict=True):
        pieces.append(np.zeros((len(offsets), *first.input_shape), first.input_dtype))
        for place, (expected, name) in own.items():
            if name not in found or digest(image := found[name]) != expected:
                raise _changed(first.file if name.isdecimal() else name)
            pieces[-1][place] = image.shown() if isinstance(image, Picture) else image
    return pieces


def _image_keys(catalog: Catalog, shard: Shard, offsets: np.ndarray) -> dict[int, list[str]]:
    """The digest and name at each place among the offsets, but for rows that were skipped."""
    assert shard.images
    skipped, keys = dict(shard.skipped), catalog.take(shard.images, offsets)
    return {n: keys[n].split(" ", 1) for n, at in enumerate(offsets.tolist()) if at not in skipped}


def _changed(file: str, cause: str = "") -> SourceChanged:
    return SourceChanged(
        f"{file or 'The source'} no longer holds the cases that were indexed; index it again, or "
        f"if it has moved, say where to (--source, or open_index(..., source=)).{cause}"
    )


def feature_array(catalog: Catalog) -> "dask.array.Array":
    import dask.array

    width, contents = catalog.first_shard.features.shape[1:], catalog.contents
    dtype = np.result_type(*{shard.features.dtype for shard in contents.shards})
    read = partial(
        _read_features,
        catalog.storage,
        catalog.version,
        catalog.writer,
        dtype,
        contents.schema,
        search_metric(contents),
    )
    name = f"features-{uuid.uuid4().hex}"
    graph = {(name, n, 0): (partial(read, shard),) for n, shard in enumerate(contents.shards)}
    chunks = tuple(shard.rows for shard in contents.shards), width
    return dask.array.Array(graph, name, chunks, dtype)


def _read_features(
    storage: Storage,
    version: int,
    writer: str,
    dtype: np.dtype,
    schema: Schema,
    metric: Metric,
    shard: Shard,
) -> np.ndarray:
    with reading_version(storage, version, writer):
        return metric.scaled(searched_features(storage, shard, schema)).astype(dtype)
