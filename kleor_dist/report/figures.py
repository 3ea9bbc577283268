"""Explanations as Matplotlib figures."""

import io
import textwrap
from collections.abc import Sequence

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from kleor_dist.report.drawings import SHOWN_CHANNELS, pictures, ways
from kleor_dist.report.lines import Case, Line, as_series
from kleor_dist.schema import TableSchema

_QUERY, _FOUND, _NUN = "#1f2933", "#0072b2", "#d55e00"


class _ShownFigure(Figure):
    """Notebooks draw it, though pyplot, which would keep it for ever, knows nothing of it."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def draw(lines: Sequence[Line], kind: str, table: TableSchema | None) -> Figure:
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
                _draw_ways(row[0], line, table)
            else:
                _draw_series(row[0], line)
            _add_legend(row[0], line)
    return figure


def _colour(line: Line, case: Case) -> str:
    return _QUERY if case is line.query else _NUN if case is line.nun else _FOUND


def _caption(case: Case) -> str:
    if case.why_empty:
        return "\n".join(textwrap.wrap(case.why_empty, 26))
    name = f"{case.name}"[-26:]
    return name if case.predicted is None else f"{name}\nclass {case.predicted}"


def _draw_images(row: Sequence[Axes], line: Line) -> None:
    for axes, case, picture in zip(row, line.cases, pictures(line), strict=True):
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


def _draw_ways(axes: Axes, line: Line, table: TableSchema) -> None:
    cases = [case for case in line.cases if case.values is not None]
    found, more = ways(table, cases)
    for height, way in enumerate(found):
        axes.plot(way.places, [height] * len(cases), color="lightgrey", zorder=1)
        for case, place in zip(cases, way.places, strict=True):
            size = 90 if case is line.query else 20 if case is line.nun else 50
            axes.scatter(place, height, size, _colour(line, case), zorder=2)
    names = [f"{way.name}: {' → '.join(way.texts)}" for way in found]
    axes.set_yticks(range(len(found)), names, parse_math=False)
    axes.set_xticks([0, 1], ["lowest, or same category", "highest, or another"])
    axes.set(xlim=(-0.05, 1.05), ylim=(len(found) - 0.5 if found else 0.5, -0.5))
    axes.set_xlabel(f"and {more} more that differ less" if more else "")


def _add_legend(axes: Axes, line: Line) -> None:
    marks = [Patch(color="none" if c.why_empty else _colour(line, c)) for c in line.cases]
    names = [f"{case.heading}: {_caption(case)}" for case in line.cases]
    axes.legend(marks, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
