"""Texts as batches of tokens, in which no text's features depend on its neighbours."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.models.batches import Rows, filled

_BATCH_TOKENS = {"cpu": 512, "cuda": 16384}


class TokenFeed:
    """A text's own length sets the shape of its batch, so texts of like length go together."""

    unreadable: Mapping[int, str] = {}

    def __init__(
        self, tokens: Mapping[str, list[list[int]]], pad_token: int, most_tokens: int, device: str
    ) -> None:
        self._tokens, self._pad_token, self._budget = tokens, pad_token, _BATCH_TOKENS[device]
        lengths = np.array([len(each) for each in tokens["input_ids"]])
        # Rounded up by at most a quarter, to one of few widths.
        steps = 2 ** np.maximum(2, np.log2(np.maximum(lengths, 1)).astype(int) - 2)
        self._widths = np.clip(-(-lengths // steps) * steps, 1, most_tokens)
        groups = {w: np.flatnonzero(self._widths == w) for w in np.unique(self._widths).tolist()}
        self.batches = [
            rows[span] for w, rows in groups.items() for span in spans(len(rows), self._size(w))
        ]

    def batch(self, rows: Rows) -> dict[str, Any]:
        width = int(self._widths[rows[0]])
        rows, batch = filled(rows, self._size(width)), {}
        for name, lists in self._tokens.items():
            filler = self._pad_token if name == "input_ids" else 0
            batch[name] = np.full((len(rows), width), filler, np.int64)
            for line, row in zip(batch[name], rows.tolist(), strict=True):
                line[: len(lists[row])] = lists[row]
        return batch

    def _size(self, width: int) -> int:
        return max(1, self._budget // width)
