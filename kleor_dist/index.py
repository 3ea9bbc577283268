"""The index that users hold."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kleor_dist.audit import Audit, run_audit
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.runners import Runner
from kleor_dist.explanation import Explanation
from kleor_dist.limits import MAX_K, require_choice, require_count
from kleor_dist.models.base import Projector, unprojected
from kleor_dist.models.stored import (
    GivenProjection,
    require_same_projection,
    stored_projector,
)
from kleor_dist.query import projecting as checks
from kleor_dist.query.fetching import feature_array, skipped_rows
from kleor_dist.query.lookup import CaseLookup, scaling_of
from kleor_dist.query.reading import read_queries, searchable
from kleor_dist.query.rounds import METHODS, Answer, Queries
from kleor_dist.query.scheduling import Searcher, SearchScope
from kleor_dist.sources.base import Batch, Source
from kleor_dist.sources.checks import Origin, as_array
from kleor_dist.store import versions
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.manifest import BuildCounts
from kleor_dist.store.summary import summarise


class Given(NamedTuple):
    """What an index needs that no store holds."""

    runner: Runner
    projection: GivenProjection  # with the device
    distance: Callable[..., Any] | None = None


class Options(NamedTuple):
    """The keywords of `Index.explain`."""

    k: int = 1
    method: str = "global-sim"
    exclude: npt.ArrayLike | None = None
    against: Any = None
    projected: bool = False


class _Version:
    """All that depends on the version, so that `refresh` swaps it at once under other threads."""

    def __init__(self, given: Given, catalog: Catalog) -> None:
        self.given, self.catalog = given, catalog

    @cached_property
    def searcher(self) -> Searcher:
        runner, projection, distance = self.given
        return Searcher(runner, SearchScope.whole(self.catalog, projection.device, distance))

    @cached_property
    def classes(self) -> np.ndarray:
        shards = self.catalog.contents.shards
        each = [np.unique(self.catalog.read(shard.classes.keys)) for shard in shards]
        return np.unique(np.concatenate(each))

    @cached_property
    def projector(self) -> Projector:
        stored = self.catalog.contents.projection
        return stored_projector(self.catalog.storage, stored, self.given.projection)


class Index:
    """One version of a store. Get one from `build_index` or `open_index`; threads may share it.

    Attributes:
        last_build: What the `build_index` call that returned this index did, or else the latest
            build that made its version or found it up to date.
    """

    def __init__(
        self,
        given: Given,
        catalog: Catalog,
        source: Source | None = None,
        last_build: BuildCounts | None = None,
    ) -> None:
        self._open = _Version(given, catalog)
        self._source = source
        self.last_build = last_build or catalog.last_build()

    def __len__(self) -> int:
        return len(self._open.catalog)

    def __repr__(self) -> str:
        url = self._open.catalog.storage.url
        return f"<Index of {len(self):,} cases, version {self.version}, at {url}>"

    @property
    def version(self) -> int:
        return self._open.catalog.manifest.version

    @property
    def fingerprint(self) -> str:
        """Differs between any two versions, even of a store that was deleted and built again."""
        return self._open.catalog.manifest.writer

    @property
    def has_labels(self) -> bool:
        return any(shard.labels for shard in self._open.catalog.contents.shards[:1])

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of a table's features, in the order of `cases`."""
        table = self._open.catalog.contents.table
        return table.names if table else None

    @property
    def features(self) -> Any:
        """The features that are searched, as a Dask array with a chunk for each shard."""
        return feature_array(self._open.catalog)

    @property
    def skipped(self) -> dict[int, str]:
        """The rows that `on_error="skip"` made ineligible, and why."""
        return skipped_rows(self._open.catalog)

    @property
    def casebook(self) -> CaseLookup:
        """This version's cases, which a result can still look up after `refresh`."""
        return CaseLookup(self._open.catalog, self._source)

    def info(self) -> dict[str, Any]:
        """What `kleor info --json` prints."""
        catalog, skipped = self._open.catalog, self.skipped
        contents = catalog.contents
        facts = summarise(catalog.storage, catalog.manifest, self.last_build)
        facts["scaling"] = scaling_of(catalog)
        if contents.table:
            facts |= {"columns": self.columns, "categorical": contents.table.categorical}
        if contents.reading.image_shape:
            facts["image_shape"] = contents.reading.image_shape
        if contents.projection and contents.projection.preprocess:
            facts["preprocess"] = contents.projection.preprocess
        if skipped:
            named = zip(catalog.ids(list(skipped)).tolist(), skipped.items(), strict=True)
            facts["skipped"] = [f"{key} (row {row}): {why}" for key, (row, why) in named]
        return facts

    def refresh(self) -> "Index":
        """Move to the store's current version. Earlier results keep their own."""
        given, storage = self._open.given, self._open.catalog.storage
        manifest = versions.open_manifest(storage)
        if manifest.version != self.version:
            stored = manifest.contents.projection
            if given.projection.unstorable and stored and not stored.model:
                require_same_projection(storage, stored, given.projection)
            self._open = _Version(given, Catalog(storage, manifest))
            self.last_build = self._open.catalog.last_build()
        return self

    def explain(
        self,
        inputs: Any,
        targets: Any = None,
        *,
        k: int = 1,
        method: str = "global-sim",
        exclude: npt.ArrayLike | None = None,
        against: Any = None,
        projected: bool = False,
    ) -> Explanation:
        """Find each query's nearest unlike neighbour (NUN), and k semi-factuals near it.

        Args:
            inputs: Queries: an array shaped like the cases, a data frame, or paths.
            targets: Their class ids, class names, one-hot rows or scores, or a column's name. By
                default their own column of targets, or else the predictions of the index's model.
            k: Cases for each query.
            method: `"sim-miss"` takes the cases of the query's class that are nearest the NUN;
                `"global-sim"`, only those nearer the query than the NUN is; `"attr-sim"`, first
                those that are nearer in the most features. `"counterfactual"` and `"similar"`
                take the cases nearest the query, of other classes and of any.
            exclude: One row for each query to leave out, or -1.
            against: The class to take the NUN from: one for all queries, or one for each.
            projected: The inputs are features already.
        """
        options = Options(k, method, exclude, against, projected)
        if projected:
            queries = Batch(0, as_array(inputs, "The queries"), {})
        else:
            column, targets = (targets, None) if isinstance(targets, str) else (None, targets)
            queries = read_queries(self._open.catalog.contents, inputs, column)
        return self.explain_from(Origin("The queries"), queries, targets, options)

    def explain_from(
        self, origin: Origin, batch: Batch, targets: Any, options: Options
    ) -> Explanation:
        """As `explain`, with errors that name the file that the queries came from."""
        k, method, exclude, against, projected = options
        require_count("k", k, MAX_K)
        require_choice("method", method, METHODS)
        if against is not None and method == "similar":
            raise InvalidInput('"similar" takes any class; use "counterfactual" with against.')
        runner, catalog = (version := self._open).given.runner, version.catalog
        like, book = catalog.first_shard, CaseLookup(catalog, self._source)
        batch, queries = searchable(catalog, batch, projected=projected)
        count = len(queries)
        excluded = np.full(count, -1) if exclude is None else catalog.as_rows(exclude, "exclude")
        if excluded.shape != (count,):
            raise InvalidInput(
                f"exclude has shape {excluded.shape}; give one row for each of {count} queries."
            )
        if count == 0:
            return Explanation(*Answer.empty(0, k), np.empty(0, np.int64), method, book, batch)
        reader = checks.QueryClasses(like, lambda: version.classes)
        against = None if against is None else reader.against(against, count)
        targets = batch.columns.get("targets") if targets is None else targets
        if targets is None and not like.projected.predictions:
            targets = batch.columns.get("labels")  # Of images, as for the cases.
        given = None if targets is None else reader.targets(targets, count, origin)

        with catalog.reading():
            runner.check(catalog.storage)
            projector = unprojected if projected else version.projector
            features, predicted = checks.project_queries(
                runner, projector, queries, given, like, origin
            )
            needed = method != "similar" and (method != "counterfactual" or against is None)
            classes = reader.settle(given, predicted, count, needed=needed)
            if against is not None:
                own = np.ma.filled(classes.astype(str) == against.astype(str), False)
                origin.refuse(own, "against is the query's own class; choose another")
            request = Queries(features, np.ma.getdata(classes), excluded, int(k), against)
            blocks = version.searcher.run(METHODS[method], request)
        answer = Answer.join(blocks)
        if needed and classes.dtype.kind == "U":
            reader.warn_of_unknown(classes[answer.rows[:, 0] < 0])
        return Explanation(*answer, classes, method, book, batch, projected)

    def audit(self, by: str = "prediction") -> Audit:
        """Find each case's nearest other case of another class, and of its own.

        Args:
            by: `"prediction"`, or `"label"`, which finds mislabelled cases.
        """
        runner, projection, distance = self._open.given
        share = partial(SearchScope.whole, device=projection.device, distance=distance)
        return run_audit(runner, self.casebook, share, by)

    def cases(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """The cases at these rows, as given; masked where a row is -1 or was skipped."""
        return self.casebook.cases(rows)

    def targets(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        return self._open.catalog.targets(rows)

    def labels(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        return self._open.catalog.labels(rows)

    def ids(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """The ids given at the build; by default `file:offset`, or the row for an array."""
        return self._open.catalog.ids(rows)
