"""Putting every case to its own index as a query."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import even_spans
from kleor_dist.build.pack import ClassReader, Packer, predicted_classes
from kleor_dist.execution.progress import progress
from kleor_dist.execution.runners import Runner
from kleor_dist.kernels.candidates import Question
from kleor_dist.query.scheduling import SearchScope, block_queries
from kleor_dist.schema import TableSchema
from kleor_dist.sources.checks import Origin, as_classes
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import searched_features
from kleor_dist.store.fs import Storage
from kleor_dist.store.leases import writing
from kleor_dist.store.manifest import Shard, StoredArray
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


def labelled_classes(storage: Storage, shard: Shard) -> np.ndarray:
    labels: StoredArray = shard.labels  # type: ignore[assignment]
    origin = Origin(f"The labels of {shard.file or 'the cases'}", shard.offset)
    return as_classes(read_array(storage, labels), origin).keys


CLASS_READERS: dict[str, ClassReader] = {"prediction": predicted_classes, "label": labelled_classes}


@contextmanager
def grouped_by(runner: Runner, catalog: Catalog, classes_of: ClassReader) -> Iterator[Catalog]:
    """The version, with partitions that are sorted by these classes for as long as it is used."""
    storage, contents = catalog.storage, catalog.contents
    if classes_of is predicted_classes or all(
        np.array_equal(classes_of(storage, shard), predicted_classes(storage, shard))
        for shard in contents.shards
    ):
        yield catalog
        return
    with writing(storage):  # Holds off `gc`, which later frees what a kill leaves.
        packer = Packer(storage, contents.distance, contents.table, classes_of)
        partitions = tuple(packer.pack(runner, contents.shards))
        try:
            regrouped = replace(contents, partitions=partitions)
            yield Catalog(storage, replace(catalog.manifest, contents=regrouped))
        finally:
            storage.delete(file.path for partition in partitions for file in partition.files)


def find_neighbours(
    runner: Runner, catalog: Catalog, share: SearchScope, classes_of: ClassReader
) -> Neighbours:
    threads = sum(worker.threads for worker in runner.workers())
    fitting = block_queries(catalog.first_shard.features.shape[1], k=1)
    blocks = list(_blocks(catalog, min(fitting, -(-len(catalog) // threads))))
    search = partial(_search_block, share, catalog.contents.table, classes_of)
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
    share: SearchScope, table: TableSchema | None, classes_of: ClassReader, pieces: Sequence[_Piece]
) -> Neighbours:
    def read(piece: _Piece) -> tuple[np.ndarray, ...]:
        offsets = piece.shard.eligible[piece.span]
        features = searched_features(share.storage, piece.shard, table)
        classes = classes_of(share.storage, piece.shard)
        return features[offsets], classes[offsets], piece.first_row + offsets

    features, classes, rows = map(np.concatenate, zip(*map(read, pieces), strict=True))
    nuns, hits = (share.nearest(Question(1, features, classes, own, rows)) for own in (False, True))
    columns = nuns.rows, nuns.distances, hits.rows, hits.distances
    return Neighbours(rows, *(column[:, 0] for column in columns))
