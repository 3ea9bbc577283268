"""Cases in: arrays, frames and files, read shard by shard. Readers give raw values only."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from kleor_dist.arrays import is_sparse
from kleor_dist.errors import InvalidInput
from kleor_dist.images.pictures import is_pil_image
from kleor_dist.schema.checks import as_array
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import Source
from kleor_dist.sources.custom import CustomSource, ShardedSource
from kleor_dist.sources.datasets import DatasetSource, ImageRows, Items
from kleor_dist.sources.files import Files, FileSource
from kleor_dist.sources.formats import format_of
from kleor_dist.sources.image_folders import Grouping
from kleor_dist.sources.memory import ArraySource, is_lazy

_PATH_OR_PATTERN = re.compile(r"(s3://|[.~]?/).*|\S*[*{]\S*")


def as_paths(value: Any) -> list[Any] | None:
    if isinstance(value, Files):
        return value.locations
    paths = [value] if isinstance(value, str | os.PathLike) else value
    listed = isinstance(paths, list | tuple)
    return list(paths) if listed and all(isinstance(p, str | os.PathLike) for p in paths) else None


def as_texts(value: Any) -> list[str] | None:
    """Sentences, for a model that takes text. A list is of paths if every item could be one."""
    is_column = getattr(value, "ndim", None) == 1 and len(value) > 0
    items = value.tolist() if is_column else [value] if isinstance(value, str) else value
    if not (isinstance(items, list | tuple) and items):
        return None
    if is_column:  # A missing text is NaN there.
        items = ["" if item is None or item != item else item for item in items]
    if not all(isinstance(item, str) for item in items):
        return None
    return list(items) if is_column or not all(map(_could_be_a_path, items)) else None


def _could_be_a_path(text: str) -> bool:
    return bool(_PATH_OR_PATTERN.fullmatch(text) or format_of(text)) or os.path.exists(text)


def is_table(value: Any) -> bool:
    """A data frame, a dict of columns, a list with a dict for each row, or Hugging Face's."""
    records = isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], Mapping)
    return (
        records
        or isinstance(value, dict)
        or hasattr(type(value), "columns")
        or _is_hugging_face(value)
    )


def as_items(value: Any, reading: Reading) -> Items | ImageRows | None:
    if _is_hugging_face(value):
        from kleor_dist.sources.hugging_face import image_column

        column = image_column(value.data.schema, reading)
        return ImageRows(value, column) if column else None
    data: Any = sys.modules.get("torch.utils.data")
    if data and isinstance(value, data.DataLoader | data.IterableDataset):
        raise InvalidInput(
            "Give a Dataset that has a length and can be indexed, such as loader.dataset."
        )
    has_images = isinstance(value, list | tuple) and len(value) > 0 and is_pil_image(value[0])
    return Items(value) if has_images or (data and isinstance(value, data.Dataset)) else None


def _is_hugging_face(value: Any) -> bool:
    datasets: Any = sys.modules.get("datasets")
    if hasattr(datasets, "DatasetDict") and isinstance(value, datasets.DatasetDict):
        raise InvalidInput(
            f"Give one split of the dataset, such as dataset[{next(iter(value))!r}]."
        )
    return isinstance(value, getattr(datasets, "Dataset", ()))


def open_source(
    source: Any, reading: Reading, store_url: str = "", grouping: Grouping | None = None
) -> Source:
    if reading.for_text and not isinstance(source, str) and (texts := as_texts(source)):
        source = {(reading.features or ("text",))[0]: texts}
    if (paths := as_paths(source)) is not None:
        return FileSource(paths, reading, store_url, grouping)
    if (items := as_items(source, reading)) is not None:
        return DatasetSource(items, reading)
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
