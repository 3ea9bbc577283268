"""A line's cases, laid out for a page or a figure."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.query.lookup import Case
from kleor_dist.report.lines import as_pictures, as_series, differing
from kleor_dist.report.wording import spell
from kleor_dist.schema.records import Column, Schema

SHOWN_CHANNELS = 8
_THUMBNAIL, _LOSSLESS_SIDE = (160, 160), 64
_SERIES_POINTS = 200


class FeaturePath(NamedTuple):
    """One feature, from the query through each of the other cases."""

    column: Column
    values: list[Any]
    texts: list[str]


def feature_paths(table: Schema, cases: list[Case]) -> list[FeaturePath]:
    """Of the features that differ among the cases that have values, the most different first."""
    rows, found = [case.values for case in cases if case.values is not None], []
    for position in differing(table, rows):
        column, values = table.columns[position], [row[position] for row in rows]
        found.append(FeaturePath(column, values, spell(values)))
    return found


def pictures(cases: list[Case]) -> list[np.ndarray | None]:
    drawn = iter(as_pictures([case.values for case in cases if case.values is not None]))
    return [None if case.values is None else next(drawn) for case in cases]


def image_url(picture: np.ndarray) -> str:
    from PIL import Image

    image, content = Image.fromarray(picture), io.BytesIO()
    kind = "png" if max(image.size) <= _LOSSLESS_SIDE else "webp"
    image.thumbnail(_THUMBNAIL)
    image.save(content, kind)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def polylines(cases: list[Case]) -> list[list[str]]:
    """For each case and channel, SVG points in a box of 200 by 100 that they all share."""
    series = [None if case.values is None else as_series(case.values) for case in cases]
    stack = np.stack([each for each in series if each is not None])
    low, span = stack.min(), np.ptp(stack) or 1

    def points(values: np.ndarray) -> str:
        # The extremes of each stretch, so that thinning hides no spike.
        stretches = np.array_split(values, min(len(values), _SERIES_POINTS))
        ends = [(n, end) for n, s in enumerate(stretches) for end in sorted({s.min(), s.max()})]
        step = 200 / max(1, len(stretches) - 1)
        return " ".join(f"{n * step:.0f},{97 - 94 * (end - low) / span:.0f}" for n, end in ends)

    return [[] if s is None else [points(c) for c in s.T[:SHOWN_CHANNELS]] for s in series]
