"""What Hugging Face's datasets keep in an Arrow table: images as records, and names for classes."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import pyarrow as pa

from kleor_dist.errors import InvalidInput
from kleor_dist.images.decoding import UnreadableImage
from kleor_dist.schema.reading import Reading, find_name
from kleor_dist.sources.images import Entry
from kleor_dist.store.fs import open_parent, read_bytes


def declared_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Of each `ClassLabel` column's numbers."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = described.get("info", {}).get("features", {})
    return {
        name: list(map(str, feature["names"]))
        for name, feature in features.items()
        if isinstance(feature, dict)
        and feature.get("_type") == "ClassLabel"
        and feature.get("names")
    }


def as_names(numbers: Any, names: Sequence[str]) -> pa.Array:
    """Null for -1, which marks a case without a label."""
    named = [
        names[n] if n is not None and 0 <= n < len(names) else None for n in numbers.to_pylist()
    ]
    return pa.array(named, pa.string())


def image_column(schema: pa.Schema, reading: Reading) -> str | None:
    """Beside other features, images are the cases only if named, or if a model takes images."""
    images = [
        each.name
        for each in schema
        if pa.types.is_struct(each.type)
        and {field.name for field in each.type} == {"bytes", "path"}
    ]
    if reading.features:
        named = [own for name in reading.features if (own := find_name(name, images))]
        return named[0] if len(reading.features) == len(named) == 1 else None
    others = [n for n in schema.names if n not in images and not reading.wants_field(n)]
    if others and not reading.image_shape:
        return None
    if len(images) > 1:
        raise InvalidInput(f"{images} all hold images; choose one with features (--features).")
    return images[0] if images else None


def image_entries(
    holder: str,
    first: int,
    fields: pa.Table,
    read_images: Callable[[], Any],
    reading: Reading,
    declared: Mapping[str, Sequence[str]],
    *,
    mean_size: int = 0,
    follows_paths: bool = False,
) -> Iterator[Entry]:
    """Of some consecutive rows. `read_images` gives their column, and is called only if needed."""
    images = cache(read_images)
    columns: dict[str, Any] = {
        name: fields[name] for name in fields.column_names if reading.wants_field(name)
    }
    labels = reading.choose(list(columns), holder, table=False).roles.get("labels", "")
    if labels in declared and labels != reading.roles.get("targets"):
        columns[labels] = as_names(columns[labels], declared[labels])

    def read(position: int) -> bytes:
        image: Mapping[str, Any] = images()[position].as_py() or {}
        if image.get("bytes") is None and follows_paths and image.get("path"):
            return read_bytes(*open_parent(image["path"]))
        if image.get("bytes") is None:
            raise UnreadableImage("the file holds only its path, and not its bytes")
        return bytes(image["bytes"])

    listed = {name: values.to_pylist() for name, values in columns.items()}
    for position, row in enumerate(range(first, first + len(fields))):
        own = {name: values[position] for name, values in listed.items()}
        yield Entry(f"{row}", f"{holder}, row {row}", partial(read, position), own, mean_size)
