"""The classes that an audit goes by, and partitions that are sorted by them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.build.pack import Packer
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.runners import Runner
from kleor_dist.limits import require_choice
from kleor_dist.query.labels import LabelClasses
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.keys import Trait, classes_of_labels, kind_of, traits_of
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.records import KeyKind, Schema
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.classes import read_labels
from kleor_dist.store.features import ClassReader, predicted_classes
from kleor_dist.store.fs import Storage
from kleor_dist.store.leases import writing
from kleor_dist.store.manifest import Shard
from kleor_dist.store.summary import NO_CLASSES
from kleor_dist.store.zarr_arrays import read_array


class Grouping(NamedTuple):
    shards: tuple[Shard, ...]  # with any case that has no class skipped
    classes_of: ClassReader
    names: np.ndarray  # as users know them
    numbers: np.ndarray  # by row, into the names; -1 for a case that has none


def grouping_by(catalog: Catalog, by: str) -> Grouping:
    require_choice("by", by, ("prediction", "label"))
    if by == "prediction" and catalog.first_shard.classes is None:
        advice = "Audit by label (--by label)" if catalog.first_shard.labels else NO_CLASSES
        raise InvalidInput(f"The cases have no targets to audit by. {advice}.")
    as_stored = catalog.contents.shards, predicted_classes
    are_amounts = by == "label" and LabelClasses(catalog).are_amounts
    shards, classes_of = _labelled(catalog, are_amounts=are_amounts) if by == "label" else as_stored
    classes = partial(classes_of, catalog.storage)
    keys = np.unique(np.concatenate([np.unique(classes(each)[each.eligible]) for each in shards]))
    names = catalog.named(keys) if by == "prediction" or are_amounts else keys
    if len(names) < 2:
        found = (
            f"Every case has the {by} {names[0].item()!r}" if len(names) else "No case has a label"
        )
        raise InvalidInput(f"{found}; an audit needs two.")
    numbers = np.full(len(catalog), -1, np.int32)
    for shard, first in zip(shards, catalog.first_rows, strict=False):
        numbers[first + shard.eligible] = np.searchsorted(keys, classes(shard)[shard.eligible])
    return Grouping(shards, classes_of, names, numbers)


def _labelled(catalog: Catalog, *, are_amounts: bool) -> tuple[tuple[Shard, ...], ClassReader]:
    """The shards with their unlabelled cases skipped, and what reads labels as classes."""
    schema, shards, traits = catalog.contents.schema, [], set[Trait]()
    for shard in catalog.contents.shards:
        labels = read_labels(catalog.read, shard, schema)
        if "labels" not in schema.roles:  # Format 1 did not record their kind.
            traits.update(traits_of("labels", labels.data, Reading(), "labels", typed=True))
        unlabelled = np.ma.getmaskarray(labels).reshape(shard.rows, -1).any(axis=1)
        skipped = dict.fromkeys(np.flatnonzero(unlabelled).tolist(), "") | dict(shard.skipped)
        shards.append(replace(shard, skipped=tuple(sorted(skipped.items()))))
    if are_amounts:
        return tuple(shards), partial(_label_bands, replace(schema, classes=None))
    kind = schema.roles.get("labels") or kind_of(traits)
    return tuple(shards), partial(_label_classes, replace(schema, classes=None), kind)


def _label_classes(schema: Schema, kind: KeyKind, storage: Storage, shard: Shard) -> np.ndarray:
    labels = read_labels(partial(read_array, storage), shard, schema)
    return classes_of_labels(labels, kind, Origin(shard.file or "The cases", shard.offset)).keys


def _label_bands(schema: Schema, storage: Storage, shard: Shard) -> np.ndarray:
    """A regressor's labels are cut as its predictions are."""
    labels = read_labels(partial(read_array, storage), shard, schema)
    return np.searchsorted(schema.thresholds, labels.filled(0).astype(float))


@contextmanager
def regrouped(runner: Runner, catalog: Catalog, grouping: Grouping) -> Iterator[Catalog]:
    """The version, with partitions that are sorted by these classes for as long as it is used."""
    storage, contents = catalog.storage, catalog.contents
    shards, classes_of = grouping.shards, grouping.classes_of

    def is_grouped(shard: Shard) -> bool:
        wanted, stored = classes_of(storage, shard), predicted_classes(storage, shard)
        return wanted.dtype.kind == stored.dtype.kind and np.array_equal(wanted, stored)

    if classes_of is predicted_classes or (
        shards == contents.shards and all(map(is_grouped, shards))
    ):
        yield catalog
        return
    with writing(storage):  # Holds off `gc`, which later frees what a kill leaves.
        partitions = tuple(Packer.of(storage, contents, classes_of).pack(runner, shards))
        try:
            laid_out = replace(contents, shards=shards, partitions=partitions)
            yield Catalog(storage, replace(catalog.manifest, contents=laid_out))
        finally:
            storage.delete(file.path for partition in partitions for file in partition.files)
