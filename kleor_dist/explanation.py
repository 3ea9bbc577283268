"""What `Index.explain` returns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.candidates import Work
from kleor_dist.limits import MAX_PLOT_CASES, require_choice, require_report_length
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.query.reading import as_shown
from kleor_dist.report import wording
from kleor_dist.report.lines import KINDS, Case, Line
from kleor_dist.sources.base import Batch
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.fs import Location

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PREVIEW_LINES = 10
_PLOTTED_QUERIES = 6


@dataclass(frozen=True, eq=False, repr=False)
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
    """

    rows: np.ndarray
    distances: np.ndarray
    dist_to_nuns: np.ndarray
    nun_rows: np.ndarray
    nun_distances: np.ndarray
    work: Work
    targets: np.ndarray
    method: str
    _book: CaseLookup
    _queries: Batch
    _projected: bool = False  # Then the queries are features, and are not shown.

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return (
            f"<Explanation of {len(self):,} queries by {self.method}, k={self.rows.shape[1]}, "
            f"version {self.version}: {self.found[:, 0].sum():,} have a {self._heading}>"
        )

    def _repr_html_(self) -> str:
        from kleor_dist.report.pages import render

        first = self._about(np.arange(min(len(self), _PREVIEW_LINES)))._table()[:_PREVIEW_LINES]
        return "".join(render("summary", title=repr(self).strip("<>"), table=first))

    @property
    def version(self) -> int:
        """The version of the index that the rows belong to."""
        return self._catalog.manifest.version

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
        return self._book.cases(self.rows)

    @property
    def nun_cases(self) -> np.ma.MaskedArray:
        return self._book.cases(self.nun_rows)

    @property
    def classes(self) -> np.ma.MaskedArray:
        return self._catalog.targets(self.rows)

    @property
    def nun_classes(self) -> np.ma.MaskedArray:
        return self._catalog.targets(self.nun_rows)

    @property
    def labels(self) -> np.ma.MaskedArray:
        return self._catalog.labels(self.rows)

    @property
    def nun_labels(self) -> np.ma.MaskedArray:
        return self._catalog.labels(self.nun_rows)

    @property
    def why_empty(self) -> np.ndarray:
        """(n, k) a sentence for each empty slot, and "" for the others."""
        return wording.why_empty(self.method, self.found, self.nun_rows >= 0)

    def sentences(self) -> list[str]:
        """For a table: each query's first result in words, in the columns' own units."""
        if (table := self._book.table) is None:
            raise InvalidInput(
                "Only a table's columns have names to make sentences of; use plot()."
            )
        self._book.cases(self.nun_rows[:1])  # Raises if the cases are out of reach.
        return [wording.sentence(table, line) for line in self.lines()]

    def to_frame(self) -> Any:
        """A pandas frame with a line for each query and rank, as `kleor explain` writes."""
        from kleor_dist.report.tables import to_pandas

        return to_pandas(self._table())

    def plot(self, queries: npt.ArrayLike | None = None, *, kind: str | None = None) -> "Figure":
        """A Matplotlib figure with a line for each query.

        Args:
            queries: Their positions; by default the first six.
            kind: `"image"`, `"series"` or `"table"`, if the cases' shape misleads.
        """
        from kleor_dist.report.figures import draw

        chosen = np.arange(len(self))[:_PLOTTED_QUERIES] if queries is None else np.ravel(queries)
        whole = chosen.dtype.kind in "iu" and ((chosen >= 0) & (chosen < len(self))).all()
        if not (whole and 0 < len(chosen) * (self.rows.shape[1] + 2) <= MAX_PLOT_CASES):
            raise InvalidInput(
                f"queries must be positions from 0 to {len(self) - 1}, with at most "
                f"{MAX_PLOT_CASES} cases between them; for more, use save_report()."
            )
        axes, table = len(self._catalog.first_shard.input_shape), self._book.table
        fitting = {"image": axes in (2, 3), "series": not table, "table": bool(table)}
        require_choice("kind", kind := kind or self._book.kind, [k for k in KINDS if fitting[k]])
        self._book.cases(self.nun_rows[:1])  # Raises if the cases are out of reach.
        return draw(list(self._about(chosen).lines(chosen)), kind, table)

    def save_report(self, out: Location) -> None:
        """Write one self-contained HTML page."""
        require_report_length(len(self), self.rows.shape[1])
        write_report(out, self._book, self.method, self.lines())

    def lines(self, numbers: npt.ArrayLike | None = None) -> Iterator[Line]:
        """Each query with its cases, for a figure or page. `numbers` names the queries."""
        k, columns, reasons = self.rows.shape[1], self._queries.columns, self.why_empty
        names = columns.get("ids", np.arange(len(self)) if numbers is None else numbers)
        labels = columns["labels"].tolist() if "labels" in columns else [None] * len(self)
        queries = zip(np.ravel(names).tolist(), self.targets.tolist(), labels, strict=True)
        if self._projected:
            raise InvalidInput("Queries that were given as features cannot be shown or described.")
        values = as_shown(self._catalog.contents, self._queries)
        looked_up = self._book.look_up(np.column_stack([self.rows, self.nun_rows]))
        for n, (query, (*cases, nun)) in enumerate(zip(queries, looked_up, strict=True)):
            found = [
                case._replace(
                    heading=f"{self._heading} {rank + 1}" if k > 1 else self._heading,
                    distance=_finite(self.distances[n, rank]),
                    why_empty=reasons[n, rank],
                )
                for rank, case in enumerate(cases)
            ]
            reason = wording.NO_NUN if self.nun_rows[n] < 0 else ""
            nun = nun._replace(
                heading="NUN", distance=_finite(self.nun_distances[n]), why_empty=reason
            )
            shown = None if self.method in wording.HEADINGS else nun
            yield Line(Case("query", *query, values=values[n]), found, shown)

    def columns(self) -> dict[str, np.ndarray]:
        """The result table's columns, each (n, k) or (n, 1), and masked where a slot is empty."""

        def slots(values: np.ndarray) -> np.ndarray:
            return np.ma.MaskedArray(np.broadcast_to(values, self.rows.shape), ~self.found)

        columns = {
            "rank": slots(np.arange(1, self.rows.shape[1] + 1)),
            "row": slots(self.rows),
            "id": self.ids,
            "distance": slots(self.distances),
            "dist_to_nun": np.ma.masked_invalid(self.dist_to_nuns),
            "nun_row": np.ma.masked_less(self.nun_rows, 0)[:, None],
            "nun_id": self.nun_ids[:, None],
            "nun_distance": np.ma.masked_invalid(self.nun_distances)[:, None],
            "target": self.targets[:, None],
            "nun_target": self.nun_classes[:, None],
        }
        if self.method in wording.HEADINGS:
            columns["case_target"] = self.classes
        if self._book.has_plain_labels:
            columns |= {"label": self.labels, "nun_label": self.nun_labels[:, None]}
        columns["version"] = np.full((len(self), 1), self.version)
        columns["why_empty"] = np.ma.MaskedArray(self.why_empty[:, :1], self.found[:, :1])
        if not (self._catalog.contents.projection or self._projected) and (
            table := self._book.table
        ):
            ranks = range(self.rows.shape[1])
            said = [
                [wording.sentence(table, line, rank) for rank in ranks] for line in self.lines()
            ]
            columns["sentence"] = np.array(said, object).reshape(self.rows.shape)
        return columns

    def _table(self) -> Any:
        from kleor_dist.report.tables import result_table

        return result_table(self.columns(), np.arange(len(self)), self._queries.columns.get("ids"))

    def _about(self, chosen: np.ndarray) -> "Explanation":
        slots = self.rows, self.distances, self.dist_to_nuns, self.nun_rows, self.nun_distances
        rows, distances, to_nuns, nun_rows, to_queries = (each[chosen] for each in slots)
        answer = rows, distances, to_nuns, nun_rows, to_queries, self.work, self.targets[chosen]
        queries = self._queries.about(chosen)
        return Explanation(*answer, self.method, self._book, queries, self._projected)

    @property
    def _heading(self) -> str:
        return wording.HEADINGS.get(self.method, "semi-factual")

    @property
    def _catalog(self) -> Catalog:
        return self._book.catalog

    @cached_property
    def _all_ids(self) -> np.ma.MaskedArray:
        return self._catalog.ids(np.column_stack([self.nun_rows, self.rows]))


def write_report(out: Location, book: CaseLookup, method: str, lines: Iterable[Line]) -> None:
    from kleor_dist.report.pages import drawn, render, write_page

    page = render(
        "report",
        facts=[method, *book.facts()],
        semi_factuals=method not in wording.HEADINGS,
        lines=(drawn(line, book.kind, book.table) for line in lines),
    )
    write_page(out, page)


def _finite(distance: float) -> float | None:
    return float(distance) if np.isfinite(distance) else None
