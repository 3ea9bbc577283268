"""Laying an audit out as a page."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.query.audit import Neighbours
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.report.lines import Line
from kleor_dist.report.pages import Drawn, drawn, facts, render

_SHOWN_SUSPECTS, _SHOWN_OTHERS, _SHOWN_BORDERS = 100, 30, 50


class Findings(NamedTuple):
    """As the properties of `Audit` give them."""

    by: str
    suspects: np.ndarray
    conflicts: np.ndarray
    frequent_nuns: tuple[np.ndarray, np.ndarray]
    borders: Sequence[Any]


class _PageSection(NamedTuple):
    key: str
    title: str
    hint: str
    total: int
    lines: list[Drawn]


def audit_page(lookup: CaseLookup, neighbours: Neighbours, findings: Findings) -> Iterator[str]:
    """The cases are fetched now, and not as the page is written, since that may fail."""
    suspects, conflicts, (nuns, counts) = (
        findings.suspects,
        findings.conflicts,
        findings.frequent_nuns,
    )
    later = conflicts[conflicts > neighbours.nun_rows[np.searchsorted(neighbours.rows, conflicts)]]
    headings = [f"NUN of {count:,}" for count in counts[:_SHOWN_OTHERS]]
    sections = [
        _PageSection(
            "suspects",
            "Nearer another class than their own",
            "The worst come first: they are far from their own class, and close to another.",
            len(suspects),
            _lines(lookup, neighbours, suspects[:_SHOWN_SUSPECTS]),
        ),
        _PageSection(
            "conflicts",
            "Duplicates in conflicting classes",
            "Each has the same features as its NUN, and a pair is listed once.",
            len(later),
            _lines(lookup, neighbours, later[:_SHOWN_OTHERS]),
        ),
        _PageSection(
            "nuns",
            "Most often a NUN",
            "These decide the most explanations, so a fault in one of them does the most harm.",
            len(nuns),
            _lines(lookup, neighbours, nuns[:_SHOWN_OTHERS], headings),
        ),
    ]
    borders = findings.borders[:_SHOWN_BORDERS]
    return render("audit", by=findings.by, facts=facts(lookup), sections=sections, borders=borders)


def _lines(
    lookup: CaseLookup, found: Neighbours, rows: np.ndarray, headings: Sequence[str] = ()
) -> list[Drawn]:
    places, lines = np.searchsorted(found.rows, rows), []
    shown = np.column_stack([rows, found.hit_rows[places], found.nun_rows[places]])
    for number, (case, hit, nun) in enumerate(lookup.look_up(shown)):
        place = places[number]
        alone = found.hit_rows[place] < 0
        hit = hit._replace(
            heading="nearest of its class",
            distance=None if alone else found.hit_distances[place],
            why_empty="No other case has its class." if alone else "",
        )
        nun = nun._replace(heading="nearest of another", distance=found.nun_distances[place])
        line = Line(case._replace(heading=headings[number] if headings else "case"), [hit], nun)
        lines.append(drawn(line, lookup))
    return lines
