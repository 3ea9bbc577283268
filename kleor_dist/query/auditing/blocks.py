"""Cases as queries, a block at a time. A task reads its own, so they never gather on the driver."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import even_spans
from kleor_dist.query.partitions import VersionPartition
from kleor_dist.schema.records import Schema
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import ClassReader, searched_features
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Shard


class _Piece(NamedTuple):
    shard: Shard
    first_row: int
    offsets: np.ndarray | slice


class Cases(NamedTuple):
    rows: np.ndarray
    features: np.ndarray
    classes: np.ndarray  # as the partitions have them


class Stretch(NamedTuple):
    """Of a partition. Its cases lie near each other, so searching for them together is quicker."""

    ref: VersionPartition
    span: slice

    def read(self) -> Cases:
        partition = self.ref.open()
        cases = partition.cases
        positions = np.arange(len(cases.shards))[self.span]
        first_rows = self.ref.first_rows[cases.shards[positions]]
        positions, first_rows = positions[first_rows >= 0], first_rows[first_rows >= 0]
        partition.check_cells(np.unique(partition.cells_at(positions)))
        rows = first_rows + cases.offsets[positions]
        classes = partition.class_keys[partition.case_classes()[positions]]
        return Cases(rows, cases.features[positions], classes)


class Block(NamedTuple):
    """Of shards."""

    storage: Storage
    schema: Schema
    classes_of: ClassReader
    pieces: Sequence[_Piece]

    def read(self) -> Cases:
        def read(piece: _Piece) -> tuple[np.ndarray, ...]:
            shard, offsets = piece.shard, np.arange(piece.shard.rows)[piece.offsets]
            features = searched_features(self.storage, shard, self.schema)[offsets]
            return (
                piece.first_row + offsets,
                features,
                self.classes_of(self.storage, shard)[offsets],
            )

        return Cases._make(map(np.concatenate, zip(*map(read, self.pieces), strict=True)))


def blocks_of(
    catalog: Catalog, classes_of: ClassReader, rows: np.ndarray, most: int, threads: int
) -> Iterator[Block]:
    """Of these rows, which are in order. They come out even among the threads."""
    schema = replace(catalog.contents.schema, classes=None)
    waves = -(-len(rows) // (most * threads))
    for span in even_spans(len(rows), max(1, waves * threads)):
        pieces = []
        for shard, places, offsets in catalog.by_shard(rows[span]):
            first, last = offsets[[0, -1]].tolist()
            run = slice(first, last + 1) if last - first + 1 == len(offsets) else offsets
            pieces.append(_Piece(shard, int(rows[span][places[0]]) - first, run))
        yield Block(catalog.storage, schema, classes_of, pieces)
