"""What the cells of a table's column are: numbers, categories, embeddings or keys."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kleor_dist.sources.checks import WHOLE_NUMBER

_NUMBER = r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?"
_CODE = r"0\d+"  # 007
_DRESSED_NUMBER = (
    r"[-+\x{2212}($€£' ]*[.,]?\d[\d.,'\x{2019} \x{a0}\x{202f}]*([eE][+-]?\d+)?[%$€£)-]?"
)
_DATE = r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4})([ T].*)?"
_NO_VALUE = r"(?i)|n/?a|#n/a|nan|null|none|[+-]?inf(inity)?|[-?.]"
_LIST = r"(?s)\[\s*[-+.\d][-+.\deE,\s]*\]"


def plain(column: pa.ChunkedArray) -> pa.Array:
    """One array, whose text is of one type and trimmed; an empty cell is null."""
    cells, types = column.combine_chunks(), pa.types
    if types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    textual = (types.is_string, types.is_large_string, types.is_string_view, types.is_binary)
    if not any(test(cells.type) for test in textual):
        return cells
    try:
        text = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    except pa.ArrowInvalid:  # Bytes that are no text, such as a picture beside its embedding.
        return cells
    return pc.if_else(pc.equal(text, ""), None, text)


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_large_string(cells.type))


def holds_lists(cells: pa.Array) -> bool:
    if is_text(cells):
        return _mostly(_matching(cells.drop_null(), _LIST))
    kind = getattr(cells.type, "storage_type", cells.type)
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return kind != cells.type and _is_numeric(kind)


def holds_flags(cells: pa.Array) -> bool:
    if is_text(cells):
        return bool(_matching(cells.drop_null(), "(?i)true|false").all())
    return bool(pa.types.is_boolean(cells.type))


def holds_categories(cells: pa.Array) -> bool:
    """Text that is mostly numbers, however spelt, is a column of numbers with faults."""
    if not is_text(cells):
        return holds_flags(cells)
    values = cells.drop_null()
    telling = values.filter(~_matching(values, _NO_VALUE))
    if not len(telling):
        return len(values) > 0
    numeric = _matching(telling, f"{_NUMBER}|{_DRESSED_NUMBER}|{_DATE}")
    return not _mostly(numeric & ~_matching(telling, _CODE))


def as_numbers(cells: pa.Array, *, flags: bool = False) -> np.ndarray:
    """float64, with NaN for each cell that is no number."""
    if flags and holds_flags(cells):
        cells = cells.cast(pa.bool_())
    elif is_text(cells):
        cells = pc.if_else(_matching(cells, _NUMBER), cells, None)
    elif not _is_numeric(cells.type):
        return np.full(len(cells), np.nan)
    return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))


def as_categories(cells: pa.Array) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's position among the sorted categories, or NaN; and the categories."""
    encoded = _nan_as_null(cells).cast(pa.large_string()).dictionary_encode()
    names = [_usual_spelling(name) for name in encoded.dictionary.to_pylist()]
    categories = tuple(sorted(set(names)))
    position = {name: number for number, name in enumerate(categories)}
    codes = pa.array([position[name] for name in names], pa.float64()).take(encoded.indices)
    return codes.to_numpy(zero_copy_only=False), categories


def _usual_spelling(name: str) -> str:
    """Programs write one category in different ways, and a query must still match."""
    name = unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")
    if name.lower() in ("true", "false"):
        return name.capitalize()
    return name.removesuffix(".0") if re.fullmatch(rf"{WHOLE_NUMBER}\.0", name) else name


def as_vectors(cells: pa.Array, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """An array of this shape for each cell, and which cells do not hold one."""
    cells, rows = _as_lists(cells), np.arange(len(cells))
    bad = np.zeros(len(rows), bool)
    for length in shape:
        fits = np.asarray(pc.list_value_length(cells).fill_null(-1)) == length
        bad[rows[~fits]] = True
        cells, rows = cells.filter(fits).flatten(), np.repeat(rows[fits], length)
    values = as_numbers(cells) if is_text(cells) else cells.to_numpy(zero_copy_only=False)
    bad[rows[~np.isfinite(values)]] = True
    vectors = np.zeros((len(bad), *shape), values.dtype)
    vectors[~bad] = (values[~bad[rows]] if bad.any() else values).reshape(-1, *shape)
    return vectors, bad


def vector_shape(cells: pa.Array) -> tuple[int, ...]:
    """The commonest, so that an odd first row gets the blame."""
    cells, shape = _as_lists(cells), []
    while hasattr(cells.type, "value_type"):
        lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
        shape.append(int(np.bincount(lengths, lengths > 0, minlength=1).argmax()))
        cells = cells.flatten()
    return tuple(shape)


def role_values(role: str, cells: pa.Array, *, typed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Ids, labels or targets, and which are missing. Text stays text if the format has types."""
    if role != "ids" and holds_lists(cells) and not is_text(cells):
        scores, missing = as_vectors(cells, vector_shape(cells))
        scores[missing] = 1
        return scores, missing
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        cells = cells if pa.types.is_boolean(cells.type) else cells.cast(pa.large_string())
    cells = _nan_as_null(cells)
    missing = cells.is_null().to_numpy(zero_copy_only=False)
    present = cells.drop_null().to_numpy(zero_copy_only=False)
    if is_text(cells):
        present = present.astype(str) if typed else as_keys(role, present.astype(str))
    values = np.zeros(len(cells), present.dtype)
    values[~missing] = present
    return values, missing


def as_keys(role: str, values: np.ndarray) -> np.ndarray:
    """Text as numbers, where all of it is numbers that would be written the same way again."""
    if values.dtype.kind != "U":
        return values
    text = pa.array(values, pa.large_string())
    if _matching(text, WHOLE_NUMBER).all():
        return values.astype(np.int64)
    if role != "ids" and _matching(text, rf"{WHOLE_NUMBER}(\.0)?").all():
        return values.astype(np.float64).astype(np.int64)
    if role == "targets" and _matching(text, _NUMBER).all():
        probabilities = values.astype(np.float64)
        if ((probabilities >= 0) & (probabilities <= 1)).all():
            return probabilities
    return values


def _as_lists(cells: pa.Array) -> pa.Array:
    if not is_text(cells):
        return getattr(cells, "storage", cells)
    return pc.split_pattern_regex(pc.utf8_trim(cells, "[] \n"), r"\s*,\s*|\s+")


def _nan_as_null(cells: pa.Array) -> pa.Array:
    return pc.if_else(cells.is_null(nan_is_null=True), None, cells)


def _is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _matching(text: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(text, f"^({pattern})$").fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def _mostly(flags: np.ndarray) -> bool:
    return bool(len(flags) and flags.mean() >= 0.5)
