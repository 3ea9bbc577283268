"""Laying an audit out as a page."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import digest
from kleor_dist.limits import MAX_REPORT_CASES
from kleor_dist.query.auditing.closeness import Scale
from kleor_dist.query.auditing.run import Audited
from kleor_dist.query.lookup import Case, CaseLookup
from kleor_dist.report.lines import Line
from kleor_dist.report.pages import Drawn, about, drawn, render

_SHOWN_OTHERS, _SHOWN_COPIES, _SHOWN_BORDERS = 50, 5, 50
_SHOWN_DOUBTS = (MAX_REPORT_CASES - 1000) // 3  # The other lists take under 1,000 cases.
_SHOWN_BY_MARGIN, _LEAST_SHOWN = 100, 20


class Lists(NamedTuple):
    """As `Audit` gives them."""

    by: str
    summary: str
    suspects: np.ndarray
    doubtful: np.ndarray  # the other labelled cases, the least likely first
    outliers: int
    remotest: np.ndarray  # all the cases
    duplicates: list[list[int]]
    conflicts: np.ndarray
    frequent_nuns: tuple[np.ndarray, np.ndarray]
    borders: Sequence[Any]


class _Doubt(NamedTuple):
    """Of a label."""

    label: Any  # None if it has none
    suggested: Any
    score: float
    own_votes: int
    rival_votes: int


class _Section(NamedTuple):
    key: str
    title: str
    hint: str
    total: int
    shown: int
    lines: Iterable[tuple[Drawn, _Doubt | None]]


def audit_page(lookup: CaseLookup, audited: Audited, lists: Lists) -> Iterator[str]:
    cards, (nuns, counts) = _Cards(lookup, audited, lists.by), lists.frequent_nuns
    conflicts, word = lists.conflicts, lists.by
    later = conflicts[conflicts > audited.findings.nun_rows[audited.rows.searchsorted(conflicts)]]

    def section(key: str, title: str, hint: str, rows: np.ndarray, **how: Any) -> _Section:
        shown = rows[: how.pop("most", _SHOWN_OTHERS)]
        return _Section(key, title, hint, len(rows), len(shown), cards.of(shown, **how))

    if word == "label":
        sections, room = [], _SHOWN_DOUBTS
        for key, title, hint, rows in _doubts(audited, lists):
            sections.append(section(key, title, hint, rows, most=room, doubted=True))
            room -= sections[-1].shown
    else:
        title = "Nearer another class than their own"
        hint = "The worst come first: they are far from their own class, and close to another."
        sections = [section("suspects", title, hint, lists.suspects, most=_SHOWN_BY_MARGIN)]
    sections += [
        section(
            "outliers",
            "Farthest from all others",
            f"Of these, {lists.outliers:,} are so far as to count as outliers.",
            lists.remotest[: max(lists.outliers, _LEAST_SHOWN)],
        ),
        _Section(
            "duplicates",
            "Groups of duplicates",
            f"Cases count as duplicates within a distance of {audited.scale.near:.3g}.",
            len(lists.duplicates),
            len(groups := lists.duplicates[:_SHOWN_OTHERS]),
            cards.of_groups(groups),
        ),
        section(
            "conflicts",
            "Duplicates in conflicting classes",
            f"Two cases have the same features, but not the same {word}. A pair is listed once.",
            later,
        ),
        section(
            "nuns",
            "Most often the nearest of another class",
            "These decide the most explanations, so a fault in one of them does the most harm.",
            nuns,
            headings=[f"nearest to {count:,}" for count in counts[:_SHOWN_OTHERS]],
        ),
    ]
    return render(
        "audit",
        title=f"Audit by {word}",
        summary=lists.summary,
        sections=sections,
        borders=lists.borders[:_SHOWN_BORDERS],
        by=word,
        classes=audited.class_names.tolist() if word == "label" else [],
        voters=min(audited.voters, int((audited.class_numbers >= 0).sum()) - 1),
        saved_as=digest(lookup.catalog.storage.url),
        queries_are_cases=True,
        **about(lookup),
    )


def _doubts(audited: Audited, lists: Lists) -> Iterator[tuple[str, str, str, np.ndarray]]:
    """The lists that a curator decides on."""
    hint = "The least likely come first, and the list ends at the number that seem to be wrong."
    yield "suspects", "Labels that look wrong", hint, lists.suspects
    hint = "That number tends to be low, so go on for as long as you keep finding errors."
    following = lists.doubtful[: max(len(lists.suspects), _LEAST_SHOWN)]
    yield "doubtful", "The next most doubtful", hint, following
    if len(unlabelled := audited.rows[audited.class_numbers[audited.rows] < 0]):
        yield "unlabelled", "Without a label", "Each has a suggestion.", unlabelled


def query_audit_page(
    lookup: CaseLookup,
    summary: str,
    scale: Scale,
    leaks: tuple[int, Sequence[Line]],
    outliers: tuple[int, Sequence[Line]],
) -> Iterator[str]:
    """Of each kind, how many there are, and the lines of the worst."""

    def section(key: str, title: str, hint: str, total: int, lines: Sequence[Line]) -> _Section:
        return _Section(
            key, title, hint, total, len(lines), ((drawn(e, lookup), None) for e in lines)
        )

    hint = (
        f"Each is within {scale.near:.3g} of a training case, so a score on it flatters the model."
    )
    sections = [
        section("leaks", "Leaks", hint, *leaks),
        section("outliers", "Unlike any case", "The model has seen nothing near these.", *outliers),
    ]
    values = {"borders": [], "by": "", "classes": [], "voters": 0, "saved_as": ""} | about(lookup)
    return render("audit", title="Audit of queries", summary=summary, sections=sections, **values)


class _Cards(NamedTuple):
    lookup: CaseLookup
    audited: Audited
    by: str

    def of(
        self, rows: np.ndarray, headings: Sequence[str] = (), doubted: bool = False
    ) -> Iterator[tuple[Drawn, _Doubt | None]]:
        """Each case beside its NUN, or a case of its suggested label; and beside its hit."""
        found, places = self.audited.findings, self.audited.rows.searchsorted(rows)
        rivals = np.where(doubted, found.rival_rows[places], -1)
        others = np.where(rivals < 0, found.nun_rows[places], rivals)
        shown = self.lookup.look_up(np.column_stack([rows, others, found.hit_rows[places]]))
        for number, (case, other, hit) in enumerate(shown):
            place, doubt = places[number], None
            is_nun = others[number] == found.nun_rows[place]
            other = other._replace(
                heading="nearest unlike",
                distance=found.nun_distances[place] if is_nun else None,
            )
            hit = hit._replace(heading="nearest alike", distance=found.hit_distances[place])
            if found.hit_rows[place] < 0:
                hit = Case(hit.heading, why_empty=f"No other case has its {self.by}.")
            if doubted:
                doubt = self._doubt(int(rows[number]), place)
                if rivals[number] >= 0:
                    other = other._replace(heading=f"nearest {doubt.suggested}")
                hit = hit._replace(heading=f"nearest {doubt.label}")
            case = case._replace(heading=headings[number] if headings else "this case")
            has_class = found.nun_rows[place] >= 0
            line = Line(case, [hit] * bool(has_class), other if others[number] >= 0 else None)
            yield drawn(line, self.lookup), doubt

    def of_groups(self, groups: Sequence[list[int]]) -> Iterator[tuple[Drawn, None]]:
        width = 1 + _SHOWN_COPIES
        rows = np.array([(group + [-1] * width)[:width] for group in groups], np.int64)
        for group, (kept, *copies) in zip(
            groups, self.lookup.look_up(rows.reshape(-1, width)), strict=True
        ):
            spare = [case._replace(heading="duplicate") for case in copies[: len(group) - 1]]
            line = Line(kept._replace(heading=f"keep, of {len(group):,}"), spare, None)
            yield drawn(line, self.lookup), None

    def _doubt(self, row: int, place: int) -> _Doubt:
        found, names = self.audited.findings, self.audited.class_names
        return _Doubt(
            label=None if (own := self.audited.class_numbers[row]) < 0 else names[own].item(),
            suggested=names[found.rivals[place]].item(),
            score=found.label_scores[place],
            own_votes=found.own_votes[place],
            rival_votes=found.rival_votes[place],
        )
