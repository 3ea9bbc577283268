"""A column's raw values as one Arrow array, and as categories or vectors."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kleor_dist.schema.batches import Raw

_LIST = r"(?s)\[\s*[-+.\d][-+.\deE,\s]*\]"
_EVEN_SHARE = 0.9
_MOST_SHORT = 11  # characters, as in 123456.125, which is a float32 and yet was meant so


def to_arrow(raw: Raw) -> pa.Array:
    """Values of several types, which Arrow refuses, become text as they would in a CSV file."""
    if isinstance(raw, pa.Array | pa.ChunkedArray):
        return raw.combine_chunks() if isinstance(raw, pa.ChunkedArray) else raw
    with suppress(pa.ArrowException, OverflowError, TypeError):
        return to_arrow(pa.array(raw, from_pandas=True))
    import pandas as pd

    return pa.array([None if pd.isna(each) is True else str(each) for each in raw], pa.string())


def plain(raw: Raw) -> pa.Array:
    """Text is of one type and trimmed, and null where empty. Decimals and UUIDs become text."""
    values, types = to_arrow(raw), pa.types
    if types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if isinstance(values.type, pa.UuidType):
        values = pa.array([each and str(each) for each in values.to_pylist()], pa.string())
    values = getattr(values, "storage", values)
    if not (
        _is_textual(values.type) or types.is_decimal(values.type) or types.is_null(values.type)
    ):
        return values
    try:
        text = pc.utf8_trim_whitespace(values.cast(pa.large_string()))
    except pa.ArrowInvalid:  # Bytes that are no text, such as a picture beside its embedding.
        return values
    empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(empty, None, text) if pc.any(empty).as_py() else text


def is_text(values: pa.Array) -> bool:
    return bool(pa.types.is_large_string(values.type))


def declares_text(values: pa.Array) -> bool:
    """Of a column that `plain` has not yet seen."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    return _is_textual(kind)


def to_flags(flags: pa.Array) -> np.ndarray:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def matching(text: pa.Array, pattern: str) -> np.ndarray:
    return to_flags(pc.match_substring_regex(text, f"^({pattern})$"))


def distinct(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Each spelling once, and each value's position among them. A missing value is spelt ""."""
    encoded = values.dictionary_encode()
    spellings = encoded.dictionary
    if pa.types.is_boolean(spellings.type):
        spellings = pc.if_else(spellings, "True", "False")
    absent = spellings.is_null(nan_is_null=True)
    spellings = pc.if_else(absent, None, spellings.cast(pa.large_string())).fill_null("")
    positions = encoded.indices.fill_null(len(spellings)).to_numpy()
    return pa.concat_arrays([spellings, pa.array([""], spellings.type)]), positions


def may_be_lists(raw: Raw) -> bool:
    """Quickly, where a column is plainly of numbers, or of text without a bracket."""
    values = to_arrow(raw)
    if pa.types.is_large_string(values.type):
        return b"[" in (values.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return not pa.types.is_primitive(values.type)


def vector_shape(values: pa.Array, *, named: bool = True) -> tuple[int, ...] | None:
    """The commonest shape of a column's lists of numbers; None if it holds no such thing.

    Unless the user `named` the column, nearly all must have it, as embeddings do and tags do not.
    """
    present = values.drop_null()
    if is_text(values) and not (len(present) and matching(present[:256], _LIST).mean() >= 0.5):
        return None
    lists, shape = _as_lists(present), []
    while hasattr(lists.type, "value_type") and not pa.types.is_dictionary(lists.type):
        lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
        counts = np.bincount(lengths, lengths > 0, minlength=1)
        if counts.max() < max(1, 0 if named else _EVEN_SHARE * len(lengths)):
            return None
        shape.append(int(counts.argmax()))
        lists = lists.flatten()
    types = pa.types
    numeric = any(f(lists.type) for f in (types.is_integer, types.is_floating, types.is_decimal))
    return tuple(shape) if shape and (numeric or is_text(values)) else None


def as_vectors(values: pa.Array, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """An array of this shape for each value, and which values do not hold one."""
    lists, rows = _as_lists(values), np.arange(len(values))
    bad = np.zeros(len(rows), bool)
    for length in shape:
        if not hasattr(lists.type, "value_type"):
            return np.zeros((len(bad), *shape)), np.ones(len(bad), bool)
        fits = np.asarray(pc.list_value_length(lists).fill_null(-1)) == length
        bad[rows[~fits]] = True
        lists, rows = lists.filter(fits).flatten(), np.repeat(rows[fits], length)
    numbers = _list_numbers(plain(lists))
    bad[rows[~np.isfinite(numbers)]] = True
    vectors = np.zeros((len(bad), *shape), numbers.dtype)
    vectors[~bad] = (numbers[~bad[rows]] if bad.any() else numbers).reshape(-1, *shape)
    return vectors, bad


def _list_numbers(values: pa.Array) -> Any:
    if is_text(values):
        numeric = matching(values, r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
        values = pc.if_else(numeric, values, None).cast(pa.float64())
    numbers = values.to_numpy(zero_copy_only=False)
    return numbers if numbers.dtype.kind in "iuf" else np.full(len(values), np.nan)


def _as_lists(values: pa.Array) -> pa.Array:
    if not is_text(values):
        return values
    return pc.split_pattern_regex(pc.utf8_trim(values, "[] \n"), r"\s*,\s*|\s+")


def _is_textual(kind: pa.DataType) -> bool:
    types = pa.types
    tests = types.is_string, types.is_large_string, types.is_string_view, types.is_binary
    return any(test(kind) for test in (*tests, types.is_large_binary))


def as_decimals(numbers: np.ndarray) -> np.ndarray:
    """With 0.7 for the 0.699999988079071 that it became by being saved as a float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = np.flatnonzero((numbers.astype(np.float32) == numbers) & (numbers % 1 > 0))
    wide = pa.array(numbers[narrow])
    is_long = to_flags(pc.greater(pc.binary_length(wide.cast(pa.string())), _MOST_SHORT))
    decimals = numbers.copy()
    decimals[narrow[is_long]] = (
        wide.filter(is_long).cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    )
    return decimals
