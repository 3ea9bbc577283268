"""Cases in: arrays and files, read shard by shard."""

import os
from typing import Any

import numpy as np

from kleor_dist.sources.base import Source
from kleor_dist.sources.checks import as_array
from kleor_dist.sources.files import FileSource
from kleor_dist.sources.memory import ArraySource, is_lazy


def open_source(source: Any, columns: dict[str, str], store_url: str = "") -> Source:
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(paths, list | tuple) and all(isinstance(p, str | os.PathLike) for p in paths):
        return FileSource(paths, columns, skip=store_url)
    # Zarr and HDF5 arrays are sliced shard by shard, not loaded whole.
    sliceable = is_lazy(source) or isinstance(getattr(source, "chunks", None), tuple)
    usable = sliceable and isinstance(getattr(source, "dtype", None), np.dtype)
    return ArraySource(source if usable else as_array(source, "The cases"))
