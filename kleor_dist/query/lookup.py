"""Looking a version's cases up, to show them to people."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from kleor_dist.arrays import spans
from kleor_dist.errors import NotFound
from kleor_dist.query.fetching import fetch_cases
from kleor_dist.report.lines import Case, kind_of
from kleor_dist.schema import TableSchema
from kleor_dist.sources.base import Source
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import merge_columns

_FETCHED_VALUES = 2**26


@dataclass(frozen=True)
class CaseLookup:
    catalog: Catalog
    source: Source | None

    def cases(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        return fetch_cases(self.catalog, self.source, rows)

    @cached_property
    def table(self) -> TableSchema | None:
        """With each column's range, even if the search did not use it."""
        return merge_columns(self.catalog.contents.shards, scale=True, projected=False)

    @property
    def kind(self) -> str:
        if self.catalog.contents.reading.image_shape:
            return "image"
        return kind_of(self.catalog.first_shard.input_shape, self.catalog.contents.table)

    @property
    def has_plain_labels(self) -> bool:
        labels = self.catalog.first_shard.labels
        return labels is not None and len(labels.shape) == 1

    def facts(self) -> list[str]:
        """For the head of a page, which is sent around and so names no path."""
        contents, version = self.catalog.contents, self.catalog.manifest.version
        space = contents.projection.description if contents.projection else scaling_of(self.catalog)
        return [
            f"{contents.rows:,} cases, version {version}",
            f"{contents.distance} distance",
            space,
        ]

    def look_up(self, rows: np.ndarray) -> Iterator[list[Case]]:
        """For each line of (n, m) rows, its cases. Holds only so many cases' values at a time."""
        catalog, size = self.catalog, np.prod(self.catalog.first_shard.input_shape) * rows.shape[1]
        for span in spans(len(rows), max(1, _FETCHED_VALUES // int(size))):
            block, values = rows[span], None
            with suppress(
                NotFound
            ):  # Cases that were in memory; their ids are still worth showing.
                values = self.cases(block).data
            ids, classes = catalog.ids(block).tolist(), catalog.targets(block).tolist()
            labels: Any = catalog.labels(block).tolist() if self.has_plain_labels else None
            for n, line in enumerate(block):
                yield [
                    Case(
                        "",
                        ids[n][m],
                        classes[n][m],
                        labels and labels[n][m],
                        values=None if values is None or row < 0 else values[n, m],
                    )
                    for m, row in enumerate(line)
                ]


def scaling_of(catalog: Catalog) -> str:
    table = catalog.contents.table
    if catalog.contents.projection:
        return "left to the projection"
    return (
        "each column scaled by its range" if table and table.scaled else "values left as they are"
    )
