"""Explanations as Matplotlib figures."""

import io
import textwrap
from collections.abc import Sequence
from itertools import islice

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from kleor_dist.query.lookup import Case
from kleor_dist.report.drawings import SHOWN_CHANNELS, feature_paths, pictures
from kleor_dist.report.lines import Line, as_series, places
from kleor_dist.report.wording import spell
from kleor_dist.schema.records import Schema

_QUERY, _FOUND, _NUN = "#1f2933", "#0072b2", "#d55e00"
_MISSING_PLACE = 1.25
_SHOWN_FEATURES, _SHOWN_METADATA = 8, 2


class _ShownFigure(Figure):
    """Notebooks draw it, though pyplot, which would keep it for ever, knows nothing of it."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def draw(lines: Sequence[Line], kind: str, table: Schema | None) -> Figure:
    columns = len(lines[0].cases) if kind == "image" else 1
    width, height = (1.7 * columns, 1.9) if kind == "image" else (9.0, 3.2 if table else 2.2)
    with mpl.rc_context({"text.parse_math": False, "font.size": 8}):  # "$5" is no formula.
        figure = _ShownFigure(figsize=(width, height * len(lines)), layout="constrained")
        grid = figure.subplots(len(lines), columns, squeeze=False)
        for row, line in zip(grid, lines, strict=True):
            if kind == "image":
                _draw_images(row, line)
                continue
            if kind == "table" and table:
                _draw_paths(row[0], line, table)
            else:
                _draw_series(row[0], line)
            _add_legend(row[0], line)
    return figure


def _colour(line: Line, case: Case) -> str:
    return _QUERY if case is line.query else _NUN if case is line.nun else _FOUND


def _caption(case: Case) -> str:
    if case.why_empty:
        return "\n".join(textwrap.wrap(case.why_empty, 26))
    lines = [f"{case.name}"[-26:], *[f"class {case.predicted}"] * (case.predicted is not None)]
    metadata = (f"{name} {spell([value])[0]}" for name, value in case.metadata.items())
    return "\n".join([*lines, *(text[:26] for text in islice(metadata, _SHOWN_METADATA))])


def _draw_images(row: Sequence[Axes], line: Line) -> None:
    for axes, case, picture in zip(row, line.cases, pictures(line.cases), strict=True):
        axes.set(xticks=[], yticks=[])
        axes.set_title(case.heading, color=_colour(line, case))
        if picture is None:
            axes.text(0.5, 0.5, _caption(case), ha="center", va="center", color="grey", size=6)
            axes.set_box_aspect(1)
        else:
            axes.imshow(picture, cmap="gray", vmin=0, vmax=255)
            axes.set_xlabel(_caption(case))


def _draw_series(axes: Axes, line: Line) -> None:
    for case in reversed(line.cases):
        if case.values is not None:
            axes.plot(as_series(case.values)[:, :SHOWN_CHANNELS], color=_colour(line, case), lw=1)


def _draw_paths(axes: Axes, line: Line, table: Schema) -> None:
    cases = [case for case in line.cases if case.values is not None]
    paths = feature_paths(table, cases)
    found, more = paths[:_SHOWN_FEATURES], len(paths[_SHOWN_FEATURES:])
    placed = [places(path.column, path.values) for path in found]
    for height, own in enumerate(placed):
        along = [_MISSING_PLACE if place is None else place for place in own]
        axes.plot(along, [height] * len(cases), color="lightgrey", zorder=1)
        for case, place in zip(cases, along, strict=True):
            size = 90 if case is line.query else 20 if case is line.nun else 50
            axes.scatter(place, height, size, _colour(line, case), zorder=2)
    names = [f"{path.column.name}: {' → '.join(path.texts)}" for path in found]
    axes.set_yticks(range(len(found)), names, parse_math=False)
    ticks = {0.0: "lowest, or\nsame category", 1.0: "highest, or\nanother"}
    if any(None in own for own in placed):
        ticks[_MISSING_PLACE] = "missing"
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(xlim=(-0.05, max(ticks) + 0.05), ylim=(len(found) - 0.5 if found else 0.5, -0.5))
    axes.set_xlabel(f"and {more} more that differ less" if more else "")


def _add_legend(axes: Axes, line: Line) -> None:
    marks = [Patch(color="none" if c.why_empty else _colour(line, c)) for c in line.cases]
    names = [f"{case.heading}: {_caption(case)}" for case in line.cases]
    axes.legend(marks, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
