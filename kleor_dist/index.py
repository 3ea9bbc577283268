"""The index that users hold."""

from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from kleor_dist.errors import InvalidInput
from kleor_dist.explanation import Explanation
from kleor_dist.limits import MAX_K, require_choice, require_count
from kleor_dist.methods import METHODS, Answer, Queries
from kleor_dist.pipeline import queries as checks
from kleor_dist.pipeline.fetching import feature_array, fetch_cases
from kleor_dist.pipeline.projecting import (
    GivenProjection,
    require_same_projection,
    stored_projector,
)
from kleor_dist.pipeline.runners import Runner
from kleor_dist.pipeline.search import Searcher
from kleor_dist.projections.base import Projector
from kleor_dist.sources.base import Source
from kleor_dist.sources.checks import Origin
from kleor_dist.store import versions
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.manifest import BuildCounts
from kleor_dist.store.summary import summarise


class _Version:
    """All that depends on the version, so that `refresh` swaps it at once under other threads."""

    def __init__(self, runner: Runner, catalog: Catalog, function: Any) -> None:
        self.runner, self.catalog, self.function = runner, catalog, function

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.runner, self.catalog)

    @cached_property
    def projector(self) -> Projector:
        return stored_projector(
            self.catalog.storage, self.catalog.contents.projection, self.function
        )


class Index:
    """One version of a store. Get one from `build_index` or `open_index`; threads may share it.

    Attributes:
        last_build: What the `build_index` call that returned this index did, or else the build
            that made its version.
    """

    def __init__(
        self,
        runner: Runner,
        catalog: Catalog,
        function: Any = None,
        source: Source | None = None,
        last_build: BuildCounts | None = None,
    ) -> None:
        self._open = _Version(runner, catalog, function)
        self._source = source
        self.last_build = last_build or catalog.manifest.build

    def __len__(self) -> int:
        return len(self._open.catalog)

    def __repr__(self) -> str:
        url = self._open.catalog.storage.url
        return f"<Index of {len(self):,} cases, version {self.version}, at {url}>"

    @property
    def version(self) -> int:
        return self._open.catalog.manifest.version

    @property
    def features(self) -> Any:
        """The stored features, as a Dask array with a chunk for each shard."""
        return feature_array(self._open.catalog)

    def info(self) -> dict[str, Any]:
        """What `kleor info --json` prints."""
        return summarise(self._open.catalog.storage, self._open.catalog.manifest, self.last_build)

    def refresh(self) -> "Index":
        """Move to the store's current version. Earlier results keep their own."""
        runner, storage, function = (
            self._open.runner,
            self._open.catalog.storage,
            self._open.function,
        )
        manifest = versions.open_manifest(storage)
        if manifest.version != self.version:
            stored = manifest.contents.projection
            if function and stored and not stored.model:
                require_same_projection(storage, stored, GivenProjection.of(function, None))
            self._open = _Version(runner, Catalog(storage, manifest), function)
            self.last_build = manifest.build
        return self

    def explain(
        self,
        inputs: Any,
        targets: Any = None,
        *,
        k: int = 1,
        method: str = "global-sim",
        exclude: npt.ArrayLike | None = None,
    ) -> Explanation:
        """Find each query's nearest unlike neighbour (NUN), and k semi-factuals near it.

        Args:
            inputs: Queries, shaped like the cases.
            targets: Their class ids, class names, one-hot rows or scores. By default, the
                predictions of the index's model.
            k: Semi-factuals for each query.
            method: `"global-sim"` takes only cases nearer the query than its NUN is;
                `"sim-miss"` takes any of the query's class.
            exclude: One row for each query to leave out, or -1.
        """
        return self.explain_from(Origin("The queries"), inputs, targets, k, method, exclude)

    def explain_from(
        self, origin: Origin, inputs: Any, targets: Any, k: int, method: str, exclude: Any = None
    ) -> Explanation:
        """As `explain`, with errors that name the file that the queries came from."""
        require_count("k", k, MAX_K)
        require_choice("method", method, METHODS)
        runner, catalog = (version := self._open).runner, version.catalog
        like = catalog.contents.shards[0]
        queries = checks.shape_queries(inputs, like)
        count = len(queries)
        excluded = np.full(count, -1) if exclude is None else catalog.as_rows(exclude, "exclude")
        if excluded.shape != (count,):
            raise InvalidInput(
                f"exclude has shape {excluded.shape}; give one row for each of {count} queries."
            )
        if count == 0:
            return Explanation(*Answer.empty(0, k), np.empty(0, np.int64), method, catalog)
        if targets is None and like.projected.predictions is None:
            raise InvalidInput(
                "This index has no classifier to predict the queries' classes; give their targets."
            )
        classes = (
            None if targets is None else checks.read_query_classes(targets, count, like, origin)
        )

        with catalog.reading():
            runner.check(catalog.storage)
            features, predicted = checks.project_queries(
                runner, version.projector, queries, like, origin
            )
            classes = np.asarray(predicted) if classes is None else classes
            checks.require_comparable(classes, like)
            blocks = version.searcher.run(
                METHODS[method], Queries(features, classes, excluded, int(k))
            )
        return Explanation(*Answer.join(blocks), classes, method, catalog)

    def cases(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """The cases at these rows, as indexed; masked where a row is -1."""
        return fetch_cases(self._open.catalog, self._source, rows)

    def targets(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        return self._open.catalog.targets(rows)

    def labels(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        return self._open.catalog.labels(rows)

    def ids(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """The ids given at the build; by default `file:offset`, or the row for an array."""
        return self._open.catalog.ids(rows)
