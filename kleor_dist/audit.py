"""What `Index.audit` returns: every case's neighbours, and what they say of the cases."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.runners import Runner
from kleor_dist.limits import require_choice
from kleor_dist.query.audit import CLASS_READERS, find_neighbours, grouped_by
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.query.scheduling import SearchScope
from kleor_dist.report.lines import Line
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.fs import Location, absolute

_SHOWN_SUSPECTS, _SHOWN_OTHERS, _SHOWN_BORDERS = 100, 30, 50
_TABLE_ROWS = 2**18


class Border(NamedTuple):
    own: Any
    other: Any
    cases: int  # of the one class, whose NUN is of the other
    share: float
    nearer: int  # those of them with a negative margin


class _Section(NamedTuple):
    key: str
    title: str
    hint: str
    total: int
    lines: list[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Each case's nearest unlike neighbour (NUN), and its nearest other case of its class (hit).

    Every array has an entry for each case that was not skipped. A case that is alone in its class
    has hit row -1, at an infinite distance.
    """

    rows: np.ndarray
    nun_rows: np.ndarray
    nun_distances: np.ndarray
    hit_rows: np.ndarray
    hit_distances: np.ndarray
    by: str
    _class_names: np.ndarray
    _class_numbers: np.ndarray  # by row
    _book: CaseLookup

    def __len__(self) -> int:
        return len(self.rows)

    def __str__(self) -> str:
        return (
            f"By {self.by}, {len(self.suspects):,} of {len(self):,} cases are nearer another class "
            f"than their own, and {len(self.conflicts):,} have a duplicate in another class"
        )

    def __repr__(self) -> str:
        return f"<Audit: {self}>"

    @cached_property
    def margins(self) -> np.ndarray:
        """The NUN's distance less the hit's: negative for a case that is nearer another class."""
        return np.asarray(self.nun_distances - self.hit_distances)

    @cached_property
    def suspects(self) -> np.ndarray:
        """The rows with a negative margin, the most negative first."""
        negative = np.flatnonzero(self.margins < 0)
        return np.asarray(self.rows[negative[np.argsort(self.margins[negative], kind="stable")]])

    @property
    def conflicts(self) -> np.ndarray:
        """The rows whose NUN is at distance 0."""
        return np.asarray(self.rows[self.nun_distances == 0])

    def frequent_nuns(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are the NUN of any case, and of how many; the commonest first."""
        rows, counts = np.unique(self.nun_rows, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return rows[order], counts[order]

    def borders(self) -> list[Border]:
        """Each class with the classes of its cases' NUNs, the commonest pairs first."""
        names, own = self._class_names.tolist(), self._class_numbers[self.rows]
        both = own * len(names) + self._class_numbers[self.nun_rows]
        pairs, members, counts = np.unique(both, return_inverse=True, return_counts=True)
        nearer, sizes = np.bincount(members, self.margins < 0), np.bincount(own).tolist()
        found = [
            Border(names[a], names[b], count, count / sizes[a], int(near))
            for a, b, count, near in zip(
                *np.divmod(pairs, len(names)), counts.tolist(), nearer, strict=True
            )
        ]
        return sorted(found, key=lambda border: -border.cases)

    def to_frame(self) -> Any:
        """A pandas frame, as in `audit.parquet`."""
        from kleor_dist.report.tables import to_pandas

        return to_pandas(self._table(slice(None)))

    def save(self, folder: Location) -> None:
        """Write `audit.parquet` and `audit.html`, each whole or not at all."""
        from kleor_dist.report.pages import render, write_page
        from kleor_dist.report.tables import write_tables

        # The page's cases are fetched first, as that may fail if the source has changed.
        sections, borders = list(self._sections()), self.borders()[:_SHOWN_BORDERS]
        page = render(
            "audit", by=self.by, facts=self._book.facts(), sections=sections, borders=borders
        )
        tables = map(self._table, spans(len(self), _TABLE_ROWS))
        write_tables(f"{absolute(folder)}/audit.parquet", self._table(slice(1)).schema, tables)
        write_page(f"{absolute(folder)}/audit.html", page)

    def _table(self, span: slice) -> Any:
        from kleor_dist.report.tables import masked_table

        rows, nuns, hits = self.rows[span], self.nun_rows[span], self.hit_rows[span]
        ids = self._book.catalog.ids(np.stack([rows, nuns, hits]))
        return masked_table(
            {
                "row": rows,
                "nun_row": nuns,
                "nun_distance": self.nun_distances[span],
                "hit_row": np.ma.masked_less(hits, 0),
                "hit_distance": np.ma.masked_invalid(self.hit_distances[span]),
                "margin": self.margins[span],
                **dict(zip(("id", "nun_id", "hit_id"), ids, strict=True)),
                "class": self._class_names[self._class_numbers[rows]],
                "nun_class": self._class_names[self._class_numbers[nuns]],
                "version": np.full(len(rows), self._book.catalog.manifest.version),
            }
        )

    def _sections(self) -> Iterator[_Section]:
        suspects, conflicts, (nuns, counts) = self.suspects, self.conflicts, self.frequent_nuns()
        yield _Section(
            "suspects",
            "Nearer another class than their own",
            "The worst come first: they are far from their own class, and close to another.",
            len(suspects),
            self._drawn(suspects[:_SHOWN_SUSPECTS]),
        )
        partners = self.nun_rows[np.searchsorted(self.rows, conflicts)]
        yield _Section(
            "conflicts",
            "Duplicates in conflicting classes",
            "Each has the same features as its NUN, and a pair is listed once.",
            len(later := conflicts[conflicts > partners]),
            self._drawn(later[:_SHOWN_OTHERS]),
        )
        headings = [f"NUN of {count:,}" for count in counts[:_SHOWN_OTHERS]]
        yield _Section(
            "nuns",
            "Most often a NUN",
            "These decide the most explanations, so a fault in one of them does the most harm.",
            len(nuns),
            self._drawn(nuns[:_SHOWN_OTHERS], headings),
        )

    def _drawn(self, rows: np.ndarray, headings: list[str] | None = None) -> list[Any]:
        from kleor_dist.report.pages import drawn

        places, book, lines = np.searchsorted(self.rows, rows), self._book, []
        shown = np.column_stack([rows, self.hit_rows[places], self.nun_rows[places]])
        for number, (case, hit, nun) in enumerate(book.look_up(shown)):
            place = places[number]
            alone = self.hit_rows[place] < 0
            hit = hit._replace(
                heading="nearest of its class",
                distance=None if alone else self.hit_distances[place],
                why_empty="No other case has its class." if alone else "",
            )
            nun = nun._replace(heading="nearest of another", distance=self.nun_distances[place])
            line = Line(case._replace(heading=headings[number] if headings else "case"), [hit], nun)
            lines.append(drawn(line, book.kind, book.table)._replace(sentence=""))
        return lines


def run_audit(
    runner: Runner, book: CaseLookup, share_of: Callable[[Catalog], SearchScope], by: str
) -> Audit:
    require_choice("by", by, CLASS_READERS)
    catalog, classes_of = book.catalog, CLASS_READERS[by]
    if catalog.first_shard.labels is None and by == "label":
        raise InvalidInput("This index has no labels; give them when building it.")
    with catalog.reading():
        runner.check(catalog.storage)
        shards = catalog.contents.shards
        classes = [classes_of(catalog.storage, shard) for shard in shards]
        eligible = [np.unique(keys[s.eligible]) for keys, s in zip(classes, shards, strict=True)]
        if len(names := np.unique(np.concatenate(eligible))) < 2:
            raise InvalidInput(f"Every case has the {by} {names[0].item()!r}; an audit needs two.")
        numbers = np.concatenate([np.searchsorted(names, keys) for keys in classes])
        with grouped_by(runner, catalog, classes_of) as grouped:
            found = find_neighbours(runner, grouped, share_of(grouped), classes_of)
    return Audit(*found, by, names, numbers, book)
