"""Cases as queries, a block at a time. A task reads its own, so they never gather on the driver."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import even_spans
from kleor_dist.kernels.candidates import Candidates, Question
from kleor_dist.query.scheduling import Nearest
from kleor_dist.schema.records import Schema
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import ClassReader, searched_features
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Shard

NEIGHBOURS = 20


class _Piece(NamedTuple):
    shard: Shard
    first_row: int
    offsets: np.ndarray | slice


class Cases(NamedTuple):
    rows: np.ndarray
    features: np.ndarray
    classes: np.ndarray  # as the partitions have them


class Block(NamedTuple):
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
    schema, waves = (
        replace(catalog.contents.schema, classes=None),
        -(-len(rows) // (most * threads)),
    )
    for span in even_spans(len(rows), max(1, waves * threads)):
        pieces = []
        for shard, places, offsets in catalog.by_shard(rows[span]):
            first, last = offsets[[0, -1]].tolist()
            run = slice(first, last + 1) if last - first + 1 == len(offsets) else offsets
            pieces.append(_Piece(shard, int(rows[span][places[0]]) - first, run))
        yield Block(catalog.storage, schema, classes_of, pieces)


def neighbours_of(cases: Cases, nearest: Nearest, k: int = NEIGHBOURS) -> Candidates:
    """The nearest other cases, of any class."""
    return nearest(Question(k=k, anchors=cases.features, excluded=cases.rows))


def nearest_by_class(
    cases: Cases, nearest: Nearest, *, same_class: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The row and distance of each one's nearest other case of its class, or of another."""
    found = nearest(
        Question(
            k=1,
            anchors=cases.features,
            classes=cases.classes,
            same_class=same_class,
            excluded=cases.rows,
        )
    )
    return found.rows[:, 0], found.distances[:, 0]
