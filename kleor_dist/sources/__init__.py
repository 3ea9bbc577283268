"""Cases in: arrays, frames and files, read shard by shard. Readers give raw values only."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from kleor_dist.arrays import is_sparse
from kleor_dist.schema.checks import as_array
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import Source
from kleor_dist.sources.custom import CustomSource, ShardedSource
from kleor_dist.sources.files import Files, FileSource
from kleor_dist.sources.image_folders import Grouping
from kleor_dist.sources.memory import ArraySource, is_lazy


def as_paths(value: Any) -> list[Any] | None:
    if isinstance(value, Files):
        return value.locations
    paths = [value] if isinstance(value, str | os.PathLike) else value
    listed = isinstance(paths, list | tuple)
    return list(paths) if listed and all(isinstance(p, str | os.PathLike) for p in paths) else None


def is_table(value: Any) -> bool:
    """A data frame, a dict of columns, or a list with a dict for each row."""
    records = isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], Mapping)
    return records or isinstance(value, dict) or hasattr(type(value), "columns")


def open_source(
    source: Any, reading: Reading, store_url: str = "", grouping: Grouping | None = None
) -> Source:
    if (paths := as_paths(source)) is not None:
        return FileSource(paths, reading, store_url, grouping)
    if is_table(source):
        from kleor_dist.sources.frames import FrameSource

        return FrameSource(source, reading)
    if not isinstance(source, np.ndarray) and isinstance(source, ShardedSource):
        return CustomSource(source, reading)
    if is_sparse(source):
        return ArraySource(source.tocsr(), reading)
    if hasattr(source, "store_path") and hasattr(source, "fill_value"):
        from kleor_dist.sources.formats.zarr import WrittenRows

        return ArraySource(WrittenRows(source, "The zarr array"), reading)
    # Dask and HDF5 arrays are sliced shard by shard, not loaded whole.
    sliceable = is_lazy(source) or isinstance(getattr(source, "chunks", None), tuple)
    usable = sliceable and isinstance(getattr(source, "dtype", None), np.dtype)
    return ArraySource(source if usable else as_array(source, "The cases"), reading)
