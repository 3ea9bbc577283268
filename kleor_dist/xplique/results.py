"""Xplique's dictionary of results: its names, shapes and padding."""

from typing import Any

import numpy as np

from kleor_dist.errors import BadArgument, InvalidInput
from kleor_dist.explanation import Explanation
from kleor_dist.index import Index

_LABELS = ("labels", "nuns_labels")
_ALL = (
    "examples",
    "distances",
    "include_inputs",
    "nuns",
    "nuns_indices",
    "dist_to_nuns",
    *_LABELS,
)
_ON_REQUEST = ("indices", "semi_factuals", "found", "nun_distances", "weights")
_WITHOUT_KEY = {"include_inputs", "weights"}


def read_returns(returns: Any, has_labels: bool) -> list[str]:
    if returns is None or isinstance(returns, str):
        if returns == "all":
            return [name for name in _ALL if has_labels or name not in _LABELS]
        returns = ["examples" if returns is None else returns]
    known = (*_ALL, *_ON_REQUEST)
    if not (
        isinstance(returns, list)
        and all(name in known for name in returns)
        and set(returns) - _WITHOUT_KEY
    ):
        raise InvalidInput(
            f'case_returns must be "all", a name or a list of names that returns something, among '
            f"{', '.join(known)}; not {returns!r}."
        )
    if not has_labels and set(returns).intersection(_LABELS):
        raise BadArgument("Labels cannot be returned, as there are none; give labels_dataset.")
    return list(returns)


def search_output(result: Explanation, batch_size: int) -> dict[str, np.ndarray]:
    def pairs(rows: np.ndarray) -> np.ndarray:
        positions = np.stack(np.divmod(rows, batch_size), axis=-1)
        return np.where(rows[..., None] < 0, -1, positions).astype(np.int32)

    return {
        "indices": pairs(result.rows),
        "distances": result.distances.astype(np.float32),
        "nuns_indices": pairs(result.nun_rows[:, None]),
        "dist_to_nuns": result.dist_to_nuns.astype(np.float32),
        "nun_distances": result.nun_distances[:, None].astype(np.float32),
    }


def look_up(name: str, output: dict[str, np.ndarray], index: Index, batch_size: int) -> np.ndarray:
    if name in output:
        return output[name]
    pairs = output["nuns_indices" if name.startswith("nun") else "indices"].astype(np.int64)
    rows = np.where(pairs[..., 0] < 0, -1, pairs[..., 0] * batch_size + pairs[..., 1])
    if name == "found":
        return np.asarray(rows >= 0)
    values = index.labels(rows) if name in _LABELS else index.cases(rows)
    filled = np.asarray(values.data)
    filled[rows < 0] = _padding(filled.dtype)
    return filled


def keys_of(returns: list[str]) -> list[str]:
    return [name for name in returns if name not in _WITHOUT_KEY]


def with_inputs(inputs: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """The query in column 0, in the cases' type unless that would alter it."""
    inputs = inputs.reshape(len(examples), 1, *examples.shape[2:])
    narrowed = inputs.astype(examples.dtype)
    fits = examples.dtype.kind == "f" or np.array_equal(narrowed, inputs)
    return np.concatenate([narrowed if fits else inputs, examples], axis=1)


def _padding(dtype: np.dtype) -> Any:
    if dtype.kind == "u":
        return np.iinfo(dtype).max
    return {"f": np.inf, "i": -1, "b": False, "U": ""}[dtype.kind]
