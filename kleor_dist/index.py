"""The index that users hold."""

from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
import numpy.typing as npt

from kleor_dist.audit import Audit
from kleor_dist.errors import InvalidInput
from kleor_dist.explanation import Explanation
from kleor_dist.models.classifiers.stored import require_same_classifier
from kleor_dist.models.stored import require_same_projection
from kleor_dist.options import checked, is_number, takes
from kleor_dist.query.auditing.closeness import NEAREST
from kleor_dist.query.auditing.run import audit_cases, scale_of_cases
from kleor_dist.query.constraints import constraints_of
from kleor_dist.query.fetching import feature_array
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.query.options import ExplainOptions
from kleor_dist.query.reading import QUERIES, query_batches, read_queries, with_metadata
from kleor_dist.query.run import Answered, OpenVersion, Runtime
from kleor_dist.query_audit import QueryAudit
from kleor_dist.report.results import Results
from kleor_dist.schema.batches import Batch
from kleor_dist.schema.checks import Origin, as_array
from kleor_dist.sources.base import Source
from kleor_dist.store import versions
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.manifest import BuildReport
from kleor_dist.store.summary import summarise

if TYPE_CHECKING:
    import dask.array


class Index:
    """One version of a store. Get one from `build_index` or `open_index`; threads may share it.

    It frees its files when it is closed, leaves a `with` block, or is discarded. A pickle of it
    names the version, and leaves behind the client and any cases that were in memory.

    In the examples here, `index` holds four cases: the incomes 20, 40, 50 and 90, with the ids a to
    d, of which the first two were declined.

    Attributes:
        last_build: What the `build_index` call that returned this index did, or else the latest
            build that made its version or found it up to date.
    """

    def __init__(
        self,
        runtime: Runtime,
        catalog: Catalog,
        source: Source | None = None,
        last_build: BuildReport | None = None,
    ) -> None:
        self._version: OpenVersion | None = OpenVersion(runtime, catalog)
        self._source = source
        self.last_build = last_build or catalog.last_build()

    def __enter__(self) -> "Index":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        version = self._open
        source = CaseLookup(version.catalog, self._source).portable_source
        return Index, (version.runtime.portable(), version.catalog, source, self.last_build)

    def __len__(self) -> int:
        return len(self._open.catalog)

    def __repr__(self) -> str:
        if self._version is None:
            return "<Index, closed>"
        url = self._open.catalog.storage.url
        return f"<Index of {len(self):,} cases, version {self.version}, at {url}>"

    @property
    def _open(self) -> OpenVersion:
        if (version := self._version) is None:
            raise InvalidInput("This index is closed; open it again.")
        return version

    def close(self) -> None:
        """Free its memory and files, on the workers too. Its results can still be used.

        Example:
            >>> with kd.open_index("loans.zarr") as other:
            ...     len(other)
            4
            >>> other
            <Index, closed>
        """
        version, self._version, self._source = self._version, None, None
        if version:
            version.close()

    @property
    def version(self) -> int:
        return self._open.catalog.version

    @property
    def fingerprint(self) -> str:
        """Differs between any two versions, even of a store that was deleted and built again."""
        return self._open.catalog.writer

    @property
    def has_labels(self) -> bool:
        return self._open.catalog.contents.has_labels

    @property
    def has_classifier(self) -> bool:
        """Whether it was given one, which no store holds."""
        return self._open.runtime.classifier is not None

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of a table's features, in the order of `cases`."""
        return self._open.catalog.contents.schema.names or None

    @property
    def features(self) -> "dask.array.Array":
        """The features, with a chunk for each shard.

        Of a table: its numbers, scaled and weighted, and then a code for each category; with NaN
        where a value is missing.
        """
        return feature_array(self._open.catalog)

    @property
    def skipped(self) -> dict[int, str]:
        """The rows that `on_error="skip"` made ineligible, and why."""
        return dict(self._open.catalog.skipped)

    def info(self) -> dict[str, Any]:
        """Describe this version, and what its data was taken to mean.

        Returns:
            What `kleor info --json` prints.

        Example:
            >>> index.info()["classes"]
            {'approved': 2, 'declined': 2}
        """
        return summarise(self._open.catalog, self.last_build)

    def refresh(self) -> "Index":
        """Move to the current version of the store that is at its path now.

        Returns:
            This index. Earlier results keep their own version.

        Raises:
            InvalidInput: That version was built with another callable or classifier than this
                index was given.
            NotFound: There is no store there now.

        Example:
            >>> _ = kd.build_index(loans[:3], "loans.zarr")
            >>> len(index), len(index.refresh())
            (4, 3)
        """
        earlier = self._open
        runtime, storage = earlier.runtime, earlier.catalog.storage
        manifest = versions.open_manifest(storage)
        if manifest.writer != earlier.catalog.writer:  # Another store may have the same number.
            stored = manifest.contents.projection
            if runtime.projection.unstorable and stored and stored.is_callable:
                require_same_projection(storage, manifest.contents, runtime.projection)
            if runtime.classifier and manifest.contents.classifier:
                require_same_classifier(storage, manifest.contents, runtime.classifier)
            latest = earlier.followed_by(Catalog(storage, manifest))
            self._version, self.last_build = latest, latest.catalog.last_build()
        return self

    @takes(ExplainOptions)
    def explain(
        self, inputs: Any, targets: Any = None, **options: Unpack[ExplainOptions]
    ) -> Explanation:
        """Find each query's nearest unlike neighbour (NUN), and k semi-factuals near it.

        Args:
            inputs: Queries: an array shaped like the cases, a data frame, a dict or a list of
                dicts; sentences; one or several images; a dataset; paths, or `Files`.
            targets: Their class ids, class names, one-hot rows or scores, or a column's name. By
                default their own column of targets, or else the predictions of the index's model.
            {options}

        Returns:
            The cases that were found. A slot with none is empty, and `why_empty` says why.

        Raises:
            InvalidInput: A query or an option cannot be used, or no case is of another class.
            VersionCollected: This version was freed, or its store replaced; call `refresh`.
            DamagedStore: A file that the answer rests on fails its checksum.

        Example:
            >>> result = index.explain({"income": 22, "decision": "declined"}, k=2)
            >>> result.ids.tolist(), result.nun_ids.tolist()
            ([['b', 'a']], ['c'])
            >>> index.explain({"income": 22}, ["declined"], where={"income": (60, None)}).nun_ids[0]
            np.str_('d')
        """
        settled: ExplainOptions = checked(ExplainOptions, options)
        version = self._open  # Once, as another thread may refresh it.
        if settled["projected"]:
            queries = Batch(Origin(QUERIES), as_array(inputs, QUERIES))
        else:
            column, targets = (targets, None) if isinstance(targets, str) else (None, targets)
            queries = read_queries(version.catalog, inputs, column)
        if settled["metadata"] is not None:
            queries = with_metadata(version.catalog, queries, settled["metadata"])
        # Results show their queries later, when the caller may have reused the arrays.
        return Explanation(self._answer(version, queries.copy(), targets, settled))

    def answer(self, queries: Batch, options: ExplainOptions, found: Answered | None) -> Results:
        """For this package's own use: `explain`, of queries that were read and perhaps answered."""
        return self._answer(self._open, queries, None, options, found)

    def _answer(
        self,
        version: OpenVersion,
        queries: Batch,
        targets: Any,
        options: ExplainOptions,
        found: Answered | None = None,
    ) -> Results:
        constraints = constraints_of(version.catalog.contents.schema, options)
        answered = found or version.explain(
            queries, targets, options, constraints=constraints, source=self._source
        )
        return Results(
            answered=answered,
            options=options,
            constraints=constraints,
            lookup=CaseLookup(version.catalog, self._source),
            queries=queries,
            numbers=np.arange(len(answered.classes)),
            checker=version.checker(queries, options, constraints),
        )

    @property
    def lookup(self) -> CaseLookup:
        """For this package's own use: the cases of the version that is open now."""
        return CaseLookup(self._open.catalog, self._source)

    @overload
    def audit(self, by: str = ..., *, duplicate_distance: float | None = ...) -> Audit: ...

    @overload
    def audit(self, *, queries: Any, duplicate_distance: float | None = ...) -> QueryAudit: ...

    def audit(
        self,
        by: str = "prediction",
        *,
        queries: Any = None,
        duplicate_distance: float | None = None,
    ) -> Audit | QueryAudit:
        """Look for wrong labels, outliers and duplicates; or for a test set's leaks.

        Args:
            by: `"prediction"`, which shows the model's boundaries; or `"label"`, which also
                scores each label and suggests a better one.
            queries: As for `explain`. With these, it finds which of them are duplicates of a
                case, and which are unlike any.
            duplicate_distance: Within this, two are duplicates; by default, the cases decide it.

        Returns:
            An `Audit`, with each case's nearest other case of another class and of its own; or
            with queries, a `QueryAudit`.

        Raises:
            InvalidInput: The cases have no such classes, or only one.

        Example:
            >>> index.audit().suspects.tolist()
            [2, 1]
        """
        near, version = duplicate_distance, self._open
        if near is not None and not (is_number(near) and near >= 0):
            raise InvalidInput(f"duplicate_distance must be a number from 0, not {near!r}.")
        runner, catalog = version.runtime.runner, version.catalog
        lookup = CaseLookup(catalog, self._source)
        if queries is None:
            return Audit(audit_cases(runner, catalog, version.scope_of, by, near), by, lookup)
        if by != "prediction":
            raise InvalidInput("An audit of queries goes by no class, so leave out by (--by).")
        options = checked(ExplainOptions, {"method": "similar", "k": NEAREST})
        batches = query_batches(catalog, queries, None)
        answers = (self._answer(version, batch, None, options) for batch in batches)
        return QueryAudit(answers, scale_of_cases(runner, catalog, version.searcher, near), lookup)

    def cases(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """Look cases up by row.

        Returns:
            The cases as they were given; masked where a row is -1 or was skipped. In a table, a
            missing number is NaN, and a missing category or date is None.

        Raises:
            InvalidInput: A row is not in this version.
            NotFound: The cases were projected from memory, and `open_index` was not given them.
            SourceChanged: The source no longer holds a case as it was indexed.

        Example:
            >>> index.cases([3, -1]).tolist()
            [[90.0], [None]]
        """
        return self.lookup.cases(rows)

    def targets(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """Look classes up by row.

        Returns:
            The classes; masked where a row is -1, or the cases have none.

        Raises:
            InvalidInput: A row is not in this version.

        Example:
            >>> index.targets([0, 3]).tolist()
            ['declined', 'approved']
        """
        return self._open.catalog.targets(rows)

    def confidence(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """Look up how sure the model was of each case's class.

        Returns:
            Its probability of that class; masked where a row is -1, the class was given, or the
            model gives no probabilities.

        Raises:
            InvalidInput: A row is not in this version.

        Example:
            >>> index.confidence([0]).tolist()  # These classes were given.
            [None]
        """
        return self._open.catalog.confidence(rows)

    def labels(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """Look ground truth up by row.

        Returns:
            The labels; masked where a row is -1 or unlabelled.

        Raises:
            InvalidInput: A row is not in this version, or the index has no labels.

        Example:
            >>> index.labels([0, 1]).tolist()
            ['defaulted', None]
        """
        return self._open.catalog.labels(rows)

    def ids(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """Look ids up by row.

        Returns:
            The ids given at the build; by default `file:offset`, or the row for an array or frame.

        Raises:
            InvalidInput: A row is not in this version.

        Example:
            >>> index.ids([0, 3]).tolist()
            ['a', 'd']
        """
        return self._open.catalog.ids(rows)

    def rows(self, ids: npt.ArrayLike) -> np.ndarray:
        """Look rows up by id, as for `exclude`.

        Returns:
            The rows; -1 where no case has the id.

        Raises:
            InvalidInput: Several cases have one of the ids.

        Example:
            >>> index.rows(["d", "x"]).tolist()
            [3, -1]
        """
        return self._open.catalog.rows_of(ids)

    def metadata(self, rows: npt.ArrayLike) -> dict[str, np.ma.MaskedArray]:
        """Look metadata up by row.

        Returns:
            The values of each column that was named in `metadata`; masked where a row is -1 or
            has none.

        Raises:
            InvalidInput: A row is not in this version.

        Example:
            >>> index.metadata([0, 3])["region"].tolist()
            ['north', 'south']
        """
        return self._open.catalog.metadata(rows)
