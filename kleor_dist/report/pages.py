"""Self-contained HTML pages. The templates escape all text."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import jinja2

from kleor_dist.report import drawings, wording
from kleor_dist.report.lines import Line
from kleor_dist.schema import TableSchema
from kleor_dist.store.fs import Location, open_parent


class Drawn(NamedTuple):
    """A line, and what a page draws for it. Only one kind of drawing is filled."""

    line: Line
    images: list[str | None] | None = None
    series: list[list[str]] | None = None
    ways: tuple[list[drawings.Way], int] | None = None
    sentence: str = ""


def drawn(line: Line, kind: str, table: TableSchema | None) -> Drawn:
    if all(case.values is None for case in line.cases):
        return Drawn(line)
    if kind == "image":
        pictures = drawings.pictures(line)
        return Drawn(line, images=[None if p is None else drawings.image_url(p) for p in pictures])
    if table is None:
        return Drawn(line, series=drawings.polylines(line))
    whole = all(case.why_empty or case.values is not None for case in line.cases)
    sentence = wording.sentence(table, line) if whole else ""
    return Drawn(line, ways=drawings.ways(table, line.cases), sentence=sentence)


def render(template: str, **values: Any) -> Iterator[str]:
    return _environment().get_template(f"{template}.html").generate(**values)


def write_page(out: Location, pieces: Iterator[str]) -> None:
    """The page appears whole or not at all."""
    storage, name = open_parent(out)
    storage.write(name, (piece.encode(errors="replace") for piece in pieces))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kleor_dist.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "short": "{:.3g}".format}
    return environment
