"""The classes and labels of stored shards."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.records import Schema, Vocabulary
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Shard, StoredArray
from kleor_dist.store.zarr_arrays import read_array


def count_classes(storage: Storage, shards: Iterable[Shard]) -> Counter[Any]:
    """Of the rows that were not skipped."""
    counts: Counter[Any] = Counter()
    alike = Counter((shard.classes.keys, shard.skipped) for shard in shards if shard.classes)
    for (array, skipped), copies in alike.items():
        keys = np.delete(read_array(storage, array), [offset for offset, _ in skipped])
        names, found = np.unique(keys, return_counts=True)
        counts.update(dict(zip(names.tolist(), (found * copies).tolist(), strict=True)))
    return counts


def with_counts(vocabulary: Vocabulary, counts: Counter[Any]) -> Vocabulary:
    names = sorted(+counts)
    return replace(vocabulary, names=tuple(names), counts=tuple(counts[name] for name in names))


def read_labels(
    read: Callable[[StoredArray], np.ndarray], shard: Shard, schema: Schema
) -> np.ma.MaskedArray:
    """Masked where a case has none."""
    if shard.labels is None:
        raise InvalidInput("This index has no labels; give them when building it.")
    labels = read(shard.labels)
    missing = read(shard.unlabelled) if shard.unlabelled else np.False_
    return np.ma.MaskedArray(
        labels, missing | (labels == -1) if schema.minus_one_unlabelled else missing
    )


def named_classes(classes: Vocabulary | None, keys: np.ndarray) -> np.ndarray:
    """The classes of shards or of a search, as users know them."""
    names = classes.class_names if classes else ()
    return np.array(names).take(keys, mode="clip") if names else keys
