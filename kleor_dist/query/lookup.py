"""Looking a version's cases up, to show them to people."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kleor_dist.arrays import spans
from kleor_dist.errors import NotFound
from kleor_dist.query.fetching import fetch_cases, require_files
from kleor_dist.query.labels import LabelClasses
from kleor_dist.schema.records import Schema
from kleor_dist.sources.base import Source
from kleor_dist.store.catalog import Catalog

_FETCHED_VALUES = 2**26


class Case(NamedTuple):
    """A case or a query, as a figure, page or sentence shows it."""

    heading: str = ""
    name: Any = None  # its id
    predicted: Any = None
    label: Any = None
    label_class: Any = None  # the class that the label stands for, if that is known
    distance: float | None = None  # to the query
    nun_distance: float | None = None
    confidence: float | None = None  # the model's, in its class
    values: Any = None  # an array or a text; None for an empty slot, or a case out of reach
    metadata: Mapping[str, Any] = {}
    why_empty: str = ""

    @property
    def is_wrong(self) -> bool | None:
        """None unless both its class and its label's are known."""
        known = self.label_class is not None and self.predicted is not None
        return self.label_class != self.predicted if known else None


@dataclass(frozen=True)
class CaseLookup:
    catalog: Catalog
    source: Source | None

    def __reduce__(self) -> tuple[Any, ...]:
        return CaseLookup, (self.catalog, self.portable_source)

    @property
    def portable_source(self) -> Source | None:
        """For a pickle, which leaves behind cases that were in memory."""
        return self.source if self.source and self.source.locations else None

    def require_source(self) -> None:
        """Before long work whose results will be shown with their cases."""
        if self.catalog.contents.projection and (self.source or self.catalog.contents.source):
            require_files(self.catalog, self.source)

    def cases(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        return fetch_cases(self.catalog, self.source, rows)

    @property
    def table(self) -> Schema | None:
        """The schema, if the cases have named columns."""
        schema = self.catalog.contents.schema
        return schema if schema.columns else None

    @property
    def has_text(self) -> bool:
        return self.catalog.contents.schema.text is not None

    @property
    def has_plain_labels(self) -> bool:
        labels = self.catalog.first_shard.labels
        return labels is not None and len(labels.shape) == 1

    @cached_property
    def label_classes(self) -> LabelClasses:
        return LabelClasses(self.catalog)

    def look_up(self, rows: np.ndarray) -> Iterator[list[Case]]:
        """For each line of (n, m) rows, its cases. Holds only so many cases' values at a time."""
        catalog, size = self.catalog, np.prod(self.catalog.first_shard.input_shape) * rows.shape[1]
        for span in spans(len(rows), max(1, _FETCHED_VALUES // int(size))):
            block, values = rows[span], None
            with suppress(NotFound):  # Cases that were in memory still have ids worth showing.
                values = self.cases(block).data
            ids, classes = catalog.ids(block).tolist(), catalog.targets(block).tolist()
            confidence = catalog.confidence(block).tolist()
            labels: Any = catalog.labels(block).tolist() if self.has_plain_labels else None
            metadata = {name: each.tolist() for name, each in catalog.metadata(block).items()}
            for n, line in enumerate(block):
                yield [
                    Case(
                        name=ids[n][m],
                        predicted=classes[n][m],
                        confidence=confidence[n][m],
                        label=labels and labels[n][m],
                        label_class=labels and self.label_classes.of(labels[n][m]),
                        values=None if values is None or row < 0 else values[n, m],
                        metadata={name: each[n][m] for name, each in metadata.items() if row >= 0},
                    )
                    for m, row in enumerate(line)
                ]
