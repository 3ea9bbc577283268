"""What `Index.explain` returns."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_PLOT_CASES, require_choice, require_report_length
from kleor_dist.query.outputs import safe_output
from kleor_dist.report.lines import KINDS, kind_of
from kleor_dist.report.results import Results
from kleor_dist.store.fs import Location

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_PREVIEW_LINES = 10
_PLOTTED_QUERIES = 6


class Explanation:
    """The semi-factuals and nearest unlike neighbour (NUN) of n queries.

    An empty slot has row -1, infinite distances and a masked id.

    Attributes:
        rows: (n, k) semi-factuals, nearest the NUN first.
        distances: (n, k) from each to its query.
        dist_to_nuns: (n, k) from each to the NUN.
        nun_rows: (n,)
        nun_distances: (n,) from each NUN to its query.
        work: How many pairs the search screened, estimated and measured exactly.
        targets: (n,) the queries' classes, as given or predicted.
        method: Its name.
    """

    def __init__(self, results: Results) -> None:
        answer = results.answered.answer
        self.rows = answer.rows
        self.distances = answer.distances
        self.dist_to_nuns = answer.dist_to_nuns
        self.nun_rows = answer.nun_rows
        self.nun_distances = answer.nun_distances
        self.work = answer.work
        self.targets, self.method = results.answered.classes, results.method.name
        self._results, self._lookup, self._catalog = results, results.lookup, results.lookup.catalog

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        found, heading = self.found[:, 0].sum(), self._results.method.heading
        return (
            f"<Explanation of {len(self):,} queries by {self.method}, k={self.rows.shape[1]}, "
            f"version {self.version}: {found:,} have a {heading}>"
        )

    def _repr_html_(self) -> str:
        from kleor_dist.report.pages import render

        first = self._results.about(np.arange(min(len(self), _PREVIEW_LINES))).table()
        return "".join(
            render("summary", title=repr(self).strip("<>"), table=first[:_PREVIEW_LINES])
        )

    @property
    def version(self) -> int:
        """The version of the index that the rows belong to."""
        return self._catalog.version

    @property
    def devices(self) -> dict[str, str]:
        """Each worker that searched, and whether on `"cpu"` or `"cuda"`."""
        return dict(sorted(self.work.places))

    @property
    def found(self) -> np.ndarray:
        """(n, k) false for an empty slot."""
        return self.rows >= 0

    @property
    def ids(self) -> np.ma.MaskedArray:
        """(n, k) the semi-factuals' ids, which stay the same from version to version."""
        return self._all_ids[:, 1:]

    @property
    def nun_ids(self) -> np.ma.MaskedArray:
        return self._all_ids[:, 0]

    @property
    def cases(self) -> np.ma.MaskedArray:
        """(n, k, ...) the semi-factuals themselves, as `Index.cases` gives them."""
        return self._lookup.cases(self.rows)

    @property
    def nun_cases(self) -> np.ma.MaskedArray:
        return self._lookup.cases(self.nun_rows)

    @property
    def classes(self) -> np.ma.MaskedArray:
        return self._catalog.targets(self.rows)

    @property
    def nun_classes(self) -> np.ma.MaskedArray:
        return self._catalog.targets(self.nun_rows)

    @property
    def confidence(self) -> np.ma.MaskedArray:
        """(n,) the model's probability of each query's class; masked unless it gave one."""
        return np.ma.masked_invalid(self._results.answered.confidence)

    @property
    def labels(self) -> np.ma.MaskedArray:
        return self._catalog.labels(self.rows)

    @property
    def nun_labels(self) -> np.ma.MaskedArray:
        return self._catalog.labels(self.nun_rows)

    @property
    def metadata(self) -> dict[str, np.ma.MaskedArray]:
        """(n, k) for each column of metadata."""
        return self._catalog.metadata(self.rows)

    @property
    def nun_metadata(self) -> dict[str, np.ma.MaskedArray]:
        return self._catalog.metadata(self.nun_rows)

    @property
    def why_empty(self) -> np.ndarray:
        """(n, k) a sentence for each empty slot, and "" for the others."""
        return self._results.why_empty()

    def sentences(self) -> list[str]:
        """Put each query's first result in words, in the columns' own units.

        With the table's model at hand, each "if" and "even if" has been put through it, as worded.
        Without, a sentence only describes the real cases. None holds a case's id.

        Returns:
            A sentence or two for each query.

        Raises:
            InvalidInput: The cases are not a table, or the queries were given as features.
            ModelError: The model failed on a changed query.
            NotFound: The cases were in memory, and `open_index` was not given them.

        Example:
            >>> print(*index.explain({"income": 22, "decision": "declined"}).sentences())
            A similar case that is also declined has income 40 instead of 22.
            The nearest case that is approved has income 50 instead of 22.
        """
        if self._lookup.table is None:
            raise InvalidInput(
                "Only a table's columns have names to make sentences of; use plot()."
            )
        return list(self._results.sentences(1)[:, 0])

    def changes(self) -> "pd.DataFrame":
        """Give the changes that the checked sentences name.

        Returns:
            A line for each: the `query`'s position; the `kind`, `"even_if"` or `"if"`; the
            `column`; its `value` and `new_value`, as the model takes them; and the `row` of a case
            that has that value. A query's changes of one kind were checked together.

        Raises:
            InvalidInput: No model of a table's columns is at hand, or nothing was to be checked.
            ModelError: The model failed on a changed query.
            NotFound: The cases were in memory, and `open_index` was not given them.

        Example:
            >>> def decide(frame):
            ...     return np.where(frame["income"] > 45, "approved", "declined")
            >>> checked = kd.build_index(loans[["income"]], "checked.zarr", classifier=decide)
            >>> checked.explain({"income": 22}).changes().to_numpy().tolist()
            [[0, 'even_if', 'income', 22, 40, 1], [0, 'if', 'income', 22, 50, 2]]
        """
        import pandas as pd

        if self._results.checked is None:
            raise InvalidInput(
                "No change was checked. That takes a table, its classifier= or a network on its "
                'columns, check=True, and another method than "similar".'
            )
        names = self._catalog.contents.schema.names
        lines = [
            (n, kind, names[change.position], *change.given, change.row)
            for n, kind, change in self._results.changes()
        ]
        columns = ["query", "kind", "column", "value", "new_value", "row"]
        return pd.DataFrame(lines, columns=columns, dtype=object).astype({"query": int, "row": int})

    def to_frame(self) -> "pd.DataFrame":
        """Give the result table, as `kleor explain` writes it.

        Returns:
            A line for each query and rank. A query with no case keeps one line.

        Example:
            >>> result = index.explain({"income": 22, "decision": "declined"}, k=2)
            >>> result.to_frame()[["rank", "id", "nun_id"]].to_numpy().tolist()
            [[1, 'b', 'c'], [2, 'a', 'c']]
        """
        from kleor_dist.report.tables import to_pandas

        return to_pandas(self._results.table())

    def plot(self, queries: npt.ArrayLike | None = None, *, kind: str | None = None) -> "Figure":
        """Draw queries beside their cases.

        Args:
            queries: Their positions; by default the first six.
            kind: `"image"`, `"series"` or `"table"`, if the cases' shape misleads.

        Returns:
            A Matplotlib figure with a line for each query.

        Raises:
            InvalidInput: There are over 400 cases to draw, or they cannot be drawn as that kind.
            NotFound: The cases were in memory, and `open_index` was not given them.

        Example:
            >>> index.explain({"income": 22, "decision": "declined"}).plot().savefig("why.png")
        """
        from kleor_dist.report.figures import draw

        chosen = np.arange(len(self))[:_PLOTTED_QUERIES] if queries is None else np.ravel(queries)
        whole = chosen.dtype.kind in "iu" and ((chosen >= 0) & (chosen < len(self))).all()
        if not (whole and 0 < len(chosen) * (self.rows.shape[1] + 2) <= MAX_PLOT_CASES):
            raise InvalidInput(
                f"queries must be positions from 0 to {len(self) - 1}, with at most "
                f"{MAX_PLOT_CASES} cases between them; for more, use save_report()."
            )
        if self._lookup.has_text:
            raise InvalidInput("Texts make no figure; use save_report() or to_frame().")
        axes, table = len(self._catalog.first_shard.input_shape), self._lookup.table
        fitting = {"image": axes in (2, 3), "series": not table, "table": bool(table)}
        require_choice(
            "kind", kind := kind or kind_of(self._lookup), [k for k in KINDS if fitting[k]]
        )
        self._lookup.cases(self.nun_rows[:1])  # Raises if the cases are out of reach.
        return draw(list(self._results.about(chosen).lines()), kind, table)

    def save_report(self, out: Location) -> None:
        """Write one self-contained HTML page, whole or not at all.

        Raises:
            InvalidInput: The page would have over 50,000 cases, or lie in the store.
            SourceChanged: It needs a case that the source no longer holds.

        Example:
            >>> index.explain({"income": 22, "decision": "declined"}).save_report("report.html")
        """
        from kleor_dist.report.pages import write_report

        require_report_length(len(self), self.rows.shape[1])
        page = safe_output(out, self._lookup)
        results = self._results
        write_report(page, self._lookup, results.options, results.lines())

    @cached_property
    def _all_ids(self) -> np.ma.MaskedArray:
        return self._catalog.ids(np.column_stack([self.nun_rows, self.rows]))
