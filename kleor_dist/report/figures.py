"""Pictures of explanations."""

from typing import TYPE_CHECKING

import numpy as np

from kleor_dist.errors import requiring

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def image_grid(
    images: np.ma.MaskedArray, headings: list[str], captions: list[list[str]]
) -> "Figure":
    """(lines, columns, height, width) grey images; a masked one is marked as empty."""
    with requiring("demo", "Drawing"):
        from matplotlib.figure import Figure
    lines, columns = images.shape[:2]
    figure = Figure(figsize=(1.4 * columns, 1.45 * lines), layout="constrained")
    for (line, column), axes in np.ndenumerate(figure.subplots(lines, columns, squeeze=False)):
        axes.set(xticks=[], yticks=[])
        axes.set_title(headings[column] if line == 0 else "", fontsize=10)
        if np.ma.is_masked(images[line, column]):
            axes.text(0.5, 0.5, "none", ha="center", va="center", color="grey")
            axes.set_box_aspect(1)
        else:
            axes.imshow(images[line, column], cmap="gray_r")
            axes.set_xlabel(captions[line][column], fontsize=8, parse_math=False)
    return figure
