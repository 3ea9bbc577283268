"""Putting every case to its own index as a query."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import even_spans
from kleor_dist.build.pack import Packer
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.progress import progress
from kleor_dist.execution.runners import Runner
from kleor_dist.kernels.candidates import Question
from kleor_dist.limits import require_choice
from kleor_dist.query import partition_cache
from kleor_dist.query.scheduling import SearchScope, block_queries
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.keys import Trait, classes_of_labels, kind_of, traits_of
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.records import KeyKind, Schema
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.classes import read_labels
from kleor_dist.store.features import ClassReader, predicted_classes, searched_features
from kleor_dist.store.fs import Storage
from kleor_dist.store.leases import writing
from kleor_dist.store.manifest import Shard
from kleor_dist.store.summary import NO_CLASSES
from kleor_dist.store.zarr_arrays import read_array


class Neighbours(NamedTuple):
    """For each eligible case, the nearest other case of another class, and of its own."""

    rows: np.ndarray
    nun_rows: np.ndarray
    nun_distances: np.ndarray
    hit_rows: np.ndarray
    hit_distances: np.ndarray


class _Piece(NamedTuple):
    shard: Shard
    first_row: int
    span: slice  # of the shard's eligible rows


class Audited(NamedTuple):
    neighbours: Neighbours
    class_names: np.ndarray
    class_numbers: np.ndarray  # by row, into the names


def audit_cases(
    runner: Runner, catalog: Catalog, scope_of: Callable[[Catalog], SearchScope], by: str
) -> Audited:
    require_choice("by", by, ("prediction", "label"))
    if by == "prediction" and catalog.first_shard.classes is None:
        raise InvalidInput(f"The cases have no targets to audit by. {NO_CLASSES}.")
    with catalog.reading():
        runner.check(catalog.storage)
        as_stored = catalog.contents.shards, predicted_classes
        shards, classes_of = _labelled(catalog) if by == "label" else as_stored
        classes = [classes_of(catalog.storage, shard) for shard in shards]
        eligible = [np.unique(keys[s.eligible]) for keys, s in zip(classes, shards, strict=True)]
        if len(names := np.unique(np.concatenate(eligible))) < 2:
            found = (
                f"Every case has the {by} {names[0].item()!r}"
                if len(names)
                else "No case has a label"
            )
            raise InvalidInput(f"{found}; an audit needs two.")
        numbers = np.concatenate([np.searchsorted(names, keys) for keys in classes])
        with _grouped_by(runner, catalog, shards, classes_of) as grouped:
            scope = scope_of(grouped)
            try:
                neighbours = _find_neighbours(runner, grouped, scope, classes_of)
            finally:
                runner.everywhere(partial(partition_cache.release, scope.claim))
    return Audited(neighbours, names if by == "label" else catalog.named(names), numbers)


def _labelled(catalog: Catalog) -> tuple[tuple[Shard, ...], ClassReader]:
    """The shards with their unlabelled cases skipped, and what reads labels as classes."""
    schema, shards, traits = catalog.contents.schema, [], set[Trait]()
    for shard in catalog.contents.shards:
        labels = read_labels(catalog.read, shard, schema)
        if "labels" not in schema.roles:  # Format 1 did not record their kind.
            traits.update(traits_of("labels", labels.data, Reading(), "labels", typed=True))
        unlabelled = np.ma.getmaskarray(labels).reshape(shard.rows, -1).any(axis=1)
        skipped = dict.fromkeys(np.flatnonzero(unlabelled).tolist(), "") | dict(shard.skipped)
        shards.append(replace(shard, skipped=tuple(sorted(skipped.items()))))
    kind = schema.roles.get("labels") or kind_of(traits)
    return tuple(shards), partial(_label_classes, replace(schema, classes=None), kind)


def _label_classes(schema: Schema, kind: KeyKind, storage: Storage, shard: Shard) -> np.ndarray:
    labels = read_labels(partial(read_array, storage), shard, schema)
    return classes_of_labels(labels, kind, Origin(shard.file or "The cases", shard.offset)).keys


@contextmanager
def _grouped_by(
    runner: Runner, catalog: Catalog, shards: tuple[Shard, ...], classes_of: ClassReader
) -> Iterator[Catalog]:
    """The version, with partitions that are sorted by these classes for as long as it is used."""
    storage, contents = catalog.storage, catalog.contents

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
            regrouped = replace(contents, shards=shards, partitions=partitions)
            yield Catalog(storage, replace(catalog.manifest, contents=regrouped))
        finally:
            storage.delete(file.path for partition in partitions for file in partition.files)


def _find_neighbours(
    runner: Runner, catalog: Catalog, scope: SearchScope, classes_of: ClassReader
) -> Neighbours:
    threads = sum(worker.threads for worker in runner.workers())
    fitting = block_queries(catalog.first_shard.features.shape[1], k=1)
    blocks = list(_blocks(catalog, min(fitting, -(-len(catalog) // threads))))
    search = partial(
        _search_block, scope, replace(catalog.contents.schema, classes=None), classes_of
    )
    starts = np.cumsum([0, *(sum(p.span.stop - p.span.start for p in block) for block in blocks)])
    found = Neighbours._make(np.empty(starts[-1], kind) for kind in "qqdqd")
    with progress("Auditing", int(starts[-1]), "cases") as advance:
        for number, result in runner.run([partial(search, block) for block in blocks]):
            for whole, part in zip(found, result, strict=True):
                whole[starts[number] : starts[number + 1]] = part
            advance(len(result.rows))
    return found


def _blocks(catalog: Catalog, most: int) -> Iterator[list[_Piece]]:
    block: list[_Piece] = []
    filled = 0
    for shard, first_row in zip(catalog.contents.shards, catalog.first_rows, strict=False):
        count = len(shard.eligible)
        for span in even_spans(count, max(1, -(-count // most))):
            if filled + span.stop - span.start > most:
                yield block
                block, filled = [], 0
            block.append(_Piece(shard, int(first_row), span))
            filled += span.stop - span.start
    yield block


def _search_block(
    scope: SearchScope, schema: Schema, classes_of: ClassReader, pieces: Sequence[_Piece]
) -> Neighbours:
    def read(piece: _Piece) -> tuple[np.ndarray, ...]:
        offsets = piece.shard.eligible[piece.span]
        features = searched_features(scope.storage, piece.shard, schema)
        classes = classes_of(scope.storage, piece.shard)
        return features[offsets], classes[offsets], piece.first_row + offsets

    features, classes, rows = map(np.concatenate, zip(*map(read, pieces), strict=True))
    nuns, hits = (
        scope.nearest(
            Question(k=1, anchors=features, classes=classes, same_class=own, excluded=rows)
        )
        for own in (False, True)
    )
    columns = nuns.rows, nuns.distances, hits.rows, hits.distances
    return Neighbours(rows, *(column[:, 0] for column in columns))
