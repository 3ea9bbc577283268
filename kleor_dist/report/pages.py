"""Self-contained HTML pages. The templates escape all text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

from kleor_dist.query.constraints import constraints_of
from kleor_dist.query.lookup import Case, CaseLookup
from kleor_dist.query.methods import METHODS
from kleor_dist.query.options import ExplainOptions
from kleor_dist.query.outputs import Output
from kleor_dist.report import drawings, wording
from kleor_dist.report.lines import Line, kind_of
from kleor_dist.store.summary import scaling_of


class Shown(NamedTuple):
    """A case on a page. At most one kind of drawing is filled."""

    role: str  # query, nun or found
    case: Case
    image: str | None = None
    series: list[str] | None = None
    values: list[str] | None = None  # of a table's features that differ, as `Drawn.paths` has them


class Drawn(NamedTuple):
    line: Line
    pair: list[Shown]  # the query and any NUN, which are never parted
    found: list[Shown]
    paths: list[drawings.FeaturePath] | None = None  # of a table


def drawn(line: Line, lookup: CaseLookup) -> Drawn:
    roles = [("query", line.query), *([("nun", line.nun)] if line.nun else [])]
    shown = [Shown(*each) for each in (*roles, *(("found", case) for case in line.found))]
    cases, kind, paths = [each.case for each in shown], kind_of(lookup), None
    if any(case.values is not None for case in cases):
        if kind == "image":
            urls = [None if p is None else drawings.image_url(p) for p in drawings.pictures(cases)]
            shown = [each._replace(image=url) for each, url in zip(shown, urls, strict=True)]
        elif kind == "series":
            series = drawings.polylines(cases)
            shown = [each._replace(series=own) for each, own in zip(shown, series, strict=True)]
        elif lookup.table:
            paths = drawings.feature_paths(lookup.table, cases)
            columns = ([path.texts[n] for path in paths] for n in range(len(cases)))
            shown = [
                s if s.case.values is None else s._replace(values=next(columns)) for s in shown
            ]
    return Drawn(line, shown[: len(roles)], shown[len(roles) :], paths)


def about(lookup: CaseLookup) -> dict[str, Any]:
    """What every page is given. It is sent around, and so names no path."""
    catalog = lookup.catalog
    contents, first = catalog.contents, catalog.first_shard
    space = scaling_of(contents)
    if contents.projection:
        space = f"on the features from {contents.projection.description}"
    weights = [f"{c.name} weighs {c.weight:g}" for c in contents.schema.columns if c.weight != 1]
    facts = {
        "Cases": f"{contents.rows:,}, in version {catalog.version} of the index",
        "Distance": ", ".join([contents.distance, space, *weights]),
    }
    if contents.classifier:
        facts["Model"] = contents.classifier.description
    return {
        "facts": facts,
        "kind": kind_of(lookup),
        "is_predicted": bool(first.classes) and not contents.labels_are_classes,
        "ids_are_places": bool(first.file and not first.ids),
    }


def write_report(
    out: Output,
    lookup: CaseLookup,
    options: ExplainOptions,
    lines: Iterable[Line],
    sampled_from: int = 0,
) -> None:
    """`sampled_from` counts all the queries, if these are only some."""
    values, method = about(lookup), METHODS[options["method"]]
    constraints = constraints_of(lookup.catalog.contents.schema, options)
    values["facts"] |= {
        "Method": f"{method.name}, with k = {options['k']}",
        "Constraints": "; ".join(each.described for each in constraints),
        **_choices(options, sampled_from),
    }
    shown = (drawn(line, lookup) for line in lines)
    write_page(out, render("report", method=method, lines=shown, **values))


def _choices(options: Mapping[str, Any], sampled_from: int) -> dict[str, str]:
    against, queries = "", []
    if options.get("errors"):
        against, queries = "each query's label", ["only those whose prediction is not their label"]
    elif options.get("against_column") or np.ndim(options["against"]):
        against = "a class that was given for each query"
    elif options["against"] is not None:
        against = f"the class {options['against']}"
    if sampled_from:
        queries.insert(0, f"a sample of {options['sample']:,} of {sampled_from:,}, evenly spaced")
    excludes = options["exclude_self"] or options["exclude"] is not None
    return {
        "Explained against": against,
        "Queries": ", and of those ".join(queries),
        "Left out": "one case for each query, such as itself" * excludes,
    }


def render(template: str, **values: Any) -> Iterator[str]:
    return _environment().get_template(f"{template}.html").generate(**values)


def write_page(out: Output, pieces: Iterator[str]) -> None:
    out.write(piece.encode(errors="replace") for piece in pieces)


def _short(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e15 else f"{number:.3g}"


def _breakable(name: Any) -> Markup:
    """A long name may break after a separator, and so need not in the middle of a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/])|(?<=[a-z])(?=[A-Z])", str(name)))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kleor_dist.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "short": _short, "breakable": _breakable}
    environment.filters["spelt"] = lambda value: wording.spell([value])[0]
    return environment
