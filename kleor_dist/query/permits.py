"""Constraints put to one partition, on the worker that searches it.

Each value becomes its rank among the partition's, so that one test of whole numbers serves all
kinds. All the `same` and `where` constraints make one column, the group; each `within` another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.permits import Listing, Permits
from kleor_dist.query.constraints import SAME, WHERE, WITHIN, Constraint, comparable, query_values
from kleor_dist.query.fetching import fetch_cases
from kleor_dist.query.partitions import VersionPartition
from kleor_dist.schema.batches import Batch
from kleor_dist.schema.records import Column
from kleor_dist.sources.base import Source
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.manifest import Shard


class Ranked(NamedTuple):
    distinct: np.ndarray  # sorted, with any NaN last
    ranks: np.ndarray  # each case's position among them

    @classmethod
    def of(cls, values: np.ndarray) -> "Ranked":
        distinct, ranks = np.unique(values, return_inverse=True)
        return cls(distinct, ranks.astype(np.int32))

    def between(self, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and last rank in each closed interval; the first is the higher if none is."""
        return self.distinct.searchsorted(lows), self.distinct.searchsorted(highs, "right") - 1

    def rank_of(self, values: np.ndarray) -> np.ndarray:
        """-1 for a value that no case has."""
        first, last = self.between(values, values)
        return np.where(first == last, first, -1)


@dataclass(frozen=True)
class QueryConstraints:
    """Constraints, with each query's own values."""

    constraints: tuple[Constraint, ...]
    values: tuple[np.ndarray, ...]  # for each constraint; zeros for a `where`
    catalog: Catalog
    source: Source | None  # for the columns that a model took, which no store holds

    @classmethod
    def of(
        cls,
        constraints: Sequence[Constraint],
        queries: Batch,
        catalog: Catalog,
        source: Source | None,
    ) -> "QueryConstraints | None":
        values = tuple(
            np.zeros(len(queries)) if each.option == WHERE else query_values(each, queries)
            for each in constraints
        )
        contents = catalog.contents
        needs_source = contents.projection and any(
            each.column in contents.schema.columns for each in constraints
        )
        return (
            cls(tuple(constraints), values, catalog, source if needs_source else None)
            if constraints
            else None
        )

    @property
    def treat_copies_alike(self) -> bool:
        contents = self.catalog.contents
        are_features = all(each.column in contents.schema.columns for each in self.constraints)
        return contents.searches_columns and are_features

    def about(self, span: slice | np.ndarray) -> "QueryConstraints":
        return replace(self, values=tuple(each[span] for each in self.values))

    def only(self, kept: np.ndarray) -> "QueryConstraints | None":
        """Those that are flagged."""
        constraints = tuple(compress(self.constraints, kept))
        values = tuple(compress(self.values, kept))
        return replace(self, constraints=constraints, values=values) if constraints else None

    def permits(self, ref: VersionPartition) -> Permits:
        groups, own_groups = self._groups(ref)
        columns, ends = [groups], [(np.maximum(own_groups, 0), own_groups)]
        for constraint, values in self._of(WITHIN):
            ranked = self._ranked(ref, constraint.column)
            first, last = ranked.between(*constraint.ends_around(values))
            columns.append(ranked)
            ends.append((first, np.where(np.isnan(values), -1, last)))
        lows, highs = (np.array(each, np.int32) for each in zip(*ends, strict=True))

        # Within a group, the cases are listed by the column whose intervals are the narrowest.
        sizes = [len(each.distinct) for each in columns]
        shares = np.maximum(highs - lows + 1, 0).mean(axis=1) / sizes
        lead = 1 + int(shares[1:].argmin()) if len(columns) > 1 else 0
        key = [(c.option, c.column.name, c.option == WHERE and c[3:]) for c in self.constraints]
        listing, order = self._kept(ref, (key, lead), partial(self._list, ref, columns, lead))
        first, last = (_order_key(own_groups, each[lead]) for each in (lows, highs))
        starts = order.searchsorted(first)
        stops = np.maximum(starts, order.searchsorted(last, "right"))
        return Permits(listing, lows, highs, np.array([starts, stops], np.int32))

    def _of(self, option: str) -> list[tuple[Constraint, np.ndarray]]:
        pairs = zip(self.constraints, self.values, strict=True)
        return [(each, values) for each, values in pairs if each.option == option]

    def _kept[Made](self, ref: VersionPartition, key: object, make: Callable[[], Made]) -> Made:
        # Metadata can change from one version to the next, while the partition stays.
        return ref.derived((self.catalog.writer, key), make)

    def _groups(self, ref: VersionPartition) -> tuple[Ranked, np.ndarray]:
        """Of cases that agree in every `same` column; and each query's group, or -1."""
        cases, own = len(ref.open().cases.shards), np.zeros(len(self.values[0]), np.int64)
        groups, names = Ranked(np.zeros(1), np.broadcast_to(np.int32(0), cases)), []
        for constraint, values in self._of(SAME):
            ranked = self._ranked(ref, constraint.column)
            ranks = ranked.rank_of(values)
            names.append(constraint.column.name)
            if len(names) == 1:
                groups, own = ranked, ranks
            else:
                groups = self._kept(ref, names, partial(_joint_groups, groups, ranked))
                own = np.where((own < 0) | (ranks < 0), -1, groups.rank_of(_order_key(own, ranks)))
        return groups, own

    def _list(
        self, ref: VersionPartition, columns: Sequence[Ranked], lead: int
    ) -> tuple[Listing, np.ndarray]:
        """Also gives the key of each entry, in order."""
        ranks = np.column_stack([each.ranks for each in columns])
        for constraint, _ in self._of(WHERE):
            ranked = self._ranked(ref, constraint.column)
            ranks[~constraint.allows(ranked.distinct)[ranked.ranks], 0] = -1
        positions = np.flatnonzero(ranks[:, 0] >= 0)
        keys = _order_key(ranks[positions, 0], ranks[positions, lead])
        order = np.argsort(keys, kind="stable")
        return Listing.of(ranks, ref.open().cells.starts, positions[order]), keys[order]

    def _ranked(self, ref: VersionPartition, column: Column) -> Ranked:
        return self._kept(ref, column.name, partial(self._rank, ref, column))

    def _rank(self, ref: VersionPartition, column: Column) -> Ranked:
        cases, contents = ref.open().cases, self.catalog.contents
        first_rows = ref.first_rows[cases.shards]
        rows = np.where(first_rows < 0, -1, first_rows + cases.offsets)
        if column in contents.schema.columns and contents.projection:
            position = contents.schema.columns.index(column)
            inputs = fetch_cases(self.catalog, self.source, rows).data[:, position]
            return Ranked.of(comparable(column, inputs))
        values = self.catalog.gather(rows, partial(self._stored, column)).data
        if values.dtype.kind not in "UO":
            return Ranked.of(values)
        from kleor_dist.schema.values import distinct, to_arrow

        spellings, positions = distinct(to_arrow(values))  # Far quicker than sorting text.
        names = Ranked.of(comparable(column, np.asarray(spellings)))
        return Ranked(names.distinct, names.ranks[positions])

    def _stored(self, column: Column, shard: Shard, offsets: np.ndarray) -> np.ndarray:
        metadata = self.catalog.contents.schema.metadata
        if column in metadata:
            values = self.catalog.take(shard.metadata[metadata.index(column)], offsets)
            return comparable(column, values) if column.is_ordered else values
        position = [each.name for each in shard.columns].index(column.name)
        values = self.catalog.read(shard.features)[offsets, position]
        return comparable(column, values, shard.columns[position])


def _order_key(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Orders pairs of ranks by the first, and then by the second."""
    return np.asarray((first.astype(np.int64) << 32) + second)


def _joint_groups(first: Ranked, second: Ranked) -> Ranked:
    return Ranked.of(_order_key(first.ranks, second.ranks))
