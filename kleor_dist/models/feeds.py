"""Arrays, pictures and a table's rows, as the batches that a network takes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kleor_dist.arrays import Scratch, spans, to_numpy
from kleor_dist.errors import InvalidInput
from kleor_dist.images.decoding import UnreadableImage
from kleor_dist.images.pictures import Picture, holds_pictures
from kleor_dist.models.batches import Rows, filled, on_rows
from kleor_dist.models.preprocessing import preprocess_batch

# A processor is fastest with a batch that stays in its cache, and a card with a large one.
_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**24}
_MOST_ROWS = {"cpu": 256, "cuda": 4096}
_LEAST_ROWS = 4
_batch_memory = Scratch()


def batch_rows(values_in_a_row: int, device: str) -> int:
    """A power of two. It depends on nothing else, so a case's features do not either."""
    fitting = 2 ** int(math.log2(_BATCH_VALUES[device] / values_in_a_row))
    return int(min(max(fitting, _LEAST_ROWS), _MOST_ROWS[device]))


class Feed:
    """Decodes and prepares a batch only when it is asked for, so that few are held at once."""

    def __init__(
        self,
        inputs: np.ndarray,
        device: str,
        *,
        preprocess: Any = None,
        transform: Callable[[Picture], Any] | None = None,
        channels_first: bool = False,
    ) -> None:
        """`transform` is for pictures that have no recipe, and `channels_first` for the others."""
        self._inputs, self._has_pictures = inputs, holds_pictures(inputs)
        self._preprocess, self._transform = preprocess, transform
        self._channels_first = channels_first
        self.unreadable: dict[int, str] = {}
        if len(inputs) == 0:
            raise InvalidInput("There are no inputs to project.")
        self._shape: tuple[int, ...] | None = None
        self._shape = on_rows(self._prepared, np.zeros(1, np.intp)).shape[1:]
        self.size = batch_rows(math.prod(self._shape), device)
        self.batches = [np.arange(span.start, span.stop) for span in spans(len(inputs), self.size)]

    def batch(self, rows: Rows) -> np.ndarray:
        """Always of the full size. It may last only until this thread's next batch."""
        prepared = self._prepared(rows)
        if len(rows) == self.size:
            return prepared
        return prepared.take(filled(np.arange(len(rows)), self.size), axis=0)

    def _prepared(self, rows: Rows) -> np.ndarray:
        if not self._has_pictures:
            return preprocess_batch(self._inputs[rows[0] : rows[-1] + 1], self._preprocess)
        if self._transform and self._inputs[0].recipe is None:
            return np.stack([self._or_blank(self._transformed, row) for row in rows.tolist()])
        pixels = _batch_memory.array((len(rows), *self._inputs[0].shape), np.float32)
        for row, target in zip(rows.tolist(), pixels, strict=True):
            self._or_blank(partial(Picture.write_into, target=target), row)
        prepared = preprocess_batch(pixels, self._preprocess, in_place=True)
        # A function of the user's may have moved the channels already.
        moves = self._channels_first and prepared.shape == pixels.shape and prepared.ndim == 4
        return np.moveaxis(prepared, 3, 1) if moves else prepared

    def _or_blank(self, decode: Callable[[Picture], np.ndarray], row: int) -> np.ndarray:
        try:
            return decode(self._inputs[row])
        except UnreadableImage as error:
            self.unreadable[row] = str(error)
            return decode(self._inputs[row].blank())

    def _transformed(self, picture: Picture) -> np.ndarray:
        assert self._transform is not None
        values = to_numpy(self._transform(picture))
        if self._shape not in (None, values.shape):
            raise InvalidInput(
                f"The transform made {picture.place} of shape {values.shape}, and another image of "
                f"{self._shape}; it must give all one shape, as a crop does."
            )
        return values
