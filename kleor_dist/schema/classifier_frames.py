"""A table's raw columns, as the data frame that its classifier was trained on.

A frame's or Parquet file's columns keep their types. A CSV file's get those that `pandas.read_csv`
would give the whole source, so that no split into files or batches changes a prediction.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kleor_dist.schema import values as read
from kleor_dist.schema.batches import Fault, Raw, RawBatch
from kleor_dist.schema.forms import ABSENT, Form
from kleor_dist.schema.parsing import Spelling, parse
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.records import UNTYPED_TEXT, FrameColumn, Schema
from kleor_dist.schema.spellings import category_spelling

TEXT = "object"
_NOT_AVAILABLE = r"|N/?A|n/a|#N/A|#NA|<NA>|-?NaN|-?nan|NULL|null|None"  # for `read_csv`
_WHOLE, _DECIMAL = r"[+-]?\d{1,18}", r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def dtype_of(raw: Raw, *, typed: bool) -> str:
    """Of one batch's column; "" if it has no value."""
    values = read.to_arrow(raw)
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    if typed:
        if pa.types.is_null(values.type):
            return ""
        dtype = values[:0].to_pandas().dtype
        if dtype.kind in "iu" and values.null_count:
            return "float64"
        return TEXT if dtype.kind == "O" else str(dtype)
    text = read.plain(values)
    present = text.drop_null().filter(~read.matching(text.drop_null(), _NOT_AVAILABLE))
    for dtype, pattern in {"int64": _WHOLE, "float64": _DECIMAL, "bool": "(?i)true|false"}.items():
        if read.matching(present, pattern).all():
            return "float64" if dtype == "int64" and len(present) < len(text) else dtype
    return UNTYPED_TEXT


def to_frame(raw: RawBatch, schema: Schema, reading: Reading) -> tuple[Any, list[Fault]]:
    """Of the classifier's columns that the batch has."""
    columns, faults = {}, []
    for column in schema.classifier_columns:
        if column.name not in raw.for_classifier:
            continue
        values = read.to_arrow(raw.for_classifier[column.name])
        spelling = Spelling.of(column.name, reading)._replace(decimal_commas=schema.decimal_commas)
        if column.dtype == TEXT:
            series = _texts(values, spelling, typed=raw.typed)
        else:
            series, fault = _numbers(values, column, spelling)
            faults.append(fault)
        if pa.types.is_dictionary(values.type) and not spelling.missing:
            series = values.to_pandas()  # With all its categories, for a model that goes by code.
        columns[column.name] = series.astype("category") if column.is_category else series
    return pd.DataFrame(columns, index=range(raw.rows)), faults


def _texts(values: pa.Array, spelling: Spelling, *, typed: bool) -> Any:
    """Untrimmed, with NaN for a missing one, as scikit-learn's imputers expect."""
    series = values.to_pandas().astype(object)
    missing = series.isna().to_numpy()
    if not typed:
        missing = missing | read.matching(values, _NOT_AVAILABLE)
    if codes := {category_spelling(code).lower() for code in spelling.missing}:
        names, positions = read.distinct(read.plain(values))
        is_code = [category_spelling(name).lower() in codes for name in names.to_pylist()]
        missing = missing | np.array(is_code)[positions]
    return series.mask(missing, np.nan)


def _numbers(values: pa.Array, column: FrameColumn, spelling: Spelling) -> tuple[Any, Fault]:
    """Or flags, dates and durations."""
    plain, dtype = read.plain(values), pd.api.types.pandas_dtype(column.dtype)
    parsed = parse(plain, spelling)
    absent = parsed.having(*ABSENT)
    numbers = np.where(absent, np.nan, parsed.numbers)
    if read.is_text(plain):  # 007 is no number to a distance, but is one to pandas.
        digits = parsed.having(Form.CODE, Form.LONG) & read.matching(plain, _WHOLE)
        numbers[digits] = plain.filter(digits).cast(pa.float64())
    bad = np.isnan(numbers) & ~absent
    expected = "a date or time" if dtype.kind in "Mm" else "a number"
    fault = Fault(column.name, plain, bad, f"{expected}, as the classifier takes")
    if dtype.kind == "m":
        series = pd.Series(pd.to_timedelta(numbers, "us"))
    elif dtype.kind == "M":
        zone = getattr(dtype, "tz", None)
        series = pd.Series(pd.to_datetime(numbers, unit="us", utc=zone is not None)).astype(dtype)
    elif dtype.kind == "b" and np.isnan(numbers).any():
        series = pd.Series(numbers == 1, dtype=object).mask(np.isnan(numbers), np.nan)
    else:
        fits = dtype.kind == "f" or (numbers == np.round(numbers)).all()
        series = pd.Series(numbers).astype(dtype if fits else np.float64)
    return series, fault
