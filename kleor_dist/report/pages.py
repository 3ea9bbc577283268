"""Self-contained HTML pages. The templates escape all text."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import jinja2

from kleor_dist.query.lookup import CaseLookup
from kleor_dist.query.methods import Method
from kleor_dist.query.outputs import Output
from kleor_dist.report import drawings, wording
from kleor_dist.report.lines import Line, kind_of
from kleor_dist.store.summary import scaling_of


class Drawn(NamedTuple):
    """A line, and what a page draws for it. Only one kind of drawing is filled."""

    line: Line
    images: list[str | None] | None = None
    series: list[list[str]] | None = None
    paths: list[drawings.FeaturePath] | None = None
    shows_text: bool = False


def drawn(line: Line, lookup: CaseLookup) -> Drawn:
    kind, table = kind_of(lookup), lookup.table
    if all(case.values is None for case in line.cases):
        return Drawn(line)
    if kind == "image":
        pictures = drawings.pictures(line)
        return Drawn(line, images=[None if p is None else drawings.image_url(p) for p in pictures])
    if kind == "text":
        return Drawn(line, shows_text=True)
    if table is None:
        return Drawn(line, series=drawings.polylines(line))
    return Drawn(line, paths=drawings.feature_paths(table, line.cases))


def facts(lookup: CaseLookup) -> list[str]:
    """For the head of a page, which is sent around and so names no path."""
    contents, version = lookup.catalog.contents, lookup.catalog.version
    space = contents.projection.description if contents.projection else scaling_of(contents)
    weights = [f"{c.name} weighs {c.weight:g}" for c in contents.schema.columns if c.weight != 1]
    return [
        f"{contents.rows:,} cases, version {version}",
        f"{contents.distance} distance",
        space,
        *weights,
    ]


def write_report(out: Output, lookup: CaseLookup, method: Method, lines: Iterable[Line]) -> None:
    page = render(
        "report",
        facts=[method.name, *facts(lookup)],
        semi_factuals=method.finds_semi_factuals,
        lines=(drawn(line, lookup) for line in lines),
    )
    write_page(out, page)


def render(template: str, **values: Any) -> Iterator[str]:
    return _environment().get_template(f"{template}.html").generate(**values)


def write_page(out: Output, pieces: Iterator[str]) -> None:
    out.write(piece.encode(errors="replace") for piece in pieces)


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
    environment.filters["spelt"] = lambda value: wording.spell([value])[0]
    return environment
