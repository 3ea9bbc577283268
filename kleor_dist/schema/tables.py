"""The part of `encode` that reads a table's columns."""

import numpy as np
import pyarrow as pa

from kleor_dist.arrays import as_text, object_array
from kleor_dist.limits import MAX_MAGNITUDE
from kleor_dist.schema import values as read
from kleor_dist.schema.batches import Fault, RawBatch
from kleor_dist.schema.forms import ABSENT, READABLE, Form
from kleor_dist.schema.parsing import Parsed, Spelling, parse, parse_columns
from kleor_dist.schema.reading import Reading, find_name, require_name
from kleor_dist.schema.records import BatchColumn, Column, Kind, Schema
from kleor_dist.schema.spellings import category_spelling

_ADVICE = {
    Form.UNSURE: "Say whether the decimal mark is a point or a comma, as decimal (--decimal)",
    Form.LOCAL_DATE: (
        "Write dates like 2024-01-31, or give this column's layout in strftime codes, as "
        "date_format (such as --date-format 'COLUMN=%d.%m.%Y %H:%M')"
    ),
    Form.LONG: "Whole numbers from 2^53 cannot be compared exactly, so rescale the column",
    Form.INSTANT: "Give every value of the column a time zone, or none",
}


def encode_features(
    raw: RawBatch, schema: Schema, reading: Reading
) -> tuple[np.ndarray, tuple[BatchColumn, ...], list[Fault]]:
    def values_of(name: str) -> pa.Array:
        return read.plain(raw.columns[require_name(name, raw.columns, raw.origin.name)])

    def texts_of(name: str) -> np.ndarray:
        """Untrimmed, as a model's tokenizer would be given them."""
        text = read.to_arrow(raw.columns[require_name(name, raw.columns, raw.origin.name)])
        return np.array(text.cast(pa.large_string()).fill_null("").to_pylist(), object)

    if schema.text:
        return texts_of(schema.text), (), []
    if schema.vectors:
        name, shape = schema.vectors.name, schema.vectors.shape
        vectors, bad = read.as_vectors(lists := values_of(name), shape)
        expected = f"a list of {' x '.join(map(str, shape))} finite numbers"
        return vectors, (), [Fault(name, lists, bad, expected)]
    features, columns = np.zeros((len(schema.columns), raw.rows)), []
    ordered = [n for n, column in enumerate(schema.columns) if column.is_ordered]
    features[ordered], faults = _ordered([schema.columns[n] for n in ordered], raw, schema, reading)
    for numbers, column in zip(features, schema.columns, strict=True):
        categories = None
        if column.is_category:
            spelling = _spelling(column, raw, schema, reading)
            numbers[:], categories = _categories(values_of(column.name), spelling)
        columns.append(BatchColumn(column.name, categories=categories))
    texts = {n: texts_of(c.name) for n, c in enumerate(schema.columns) if c.kind is Kind.TEXT}
    rows = np.ascontiguousarray(features.T, object if texts else float)
    for position, each in texts.items():
        rows[:, position] = each
    return rows, tuple(columns), faults


def encode_metadata(
    raw: RawBatch, schema: Schema, reading: Reading
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """`Batch.metadata` and `Batch.metadata_numbers`, of those columns that the batch has."""
    encoded, numbers = {}, dict[str, np.ndarray]()
    for column in schema.metadata:
        if (name := find_name(column.name, raw.columns)) is None:
            continue
        values, spelling = read.plain(raw.columns[name]), _spelling(column, raw, schema, reading)
        if column.is_ordered:
            parsed = parse(values, spelling._replace(decimal_commas=False))
            if not reading.of_queries:
                encoded[column.name] = parsed.numbers
                continue
            unreadable = ~parsed.having(*READABLE[column.kind], *ABSENT)
            numbers[column.name] = np.ma.MaskedArray(parsed.numbers, unreadable)
        spellings, positions = _spellings(values, spelling)
        encoded[column.name] = as_text(object_array(spellings)[positions])
    return encoded, numbers


def _ordered(
    columns: list[Column], raw: RawBatch, schema: Schema, reading: Reading
) -> tuple[np.ndarray, list[Fault]]:
    """(columns, rows) of numbers, dates and times."""
    if not columns:
        return np.empty((0, raw.rows)), []
    names = [require_name(column.name, raw.columns, raw.origin.name) for column in columns]
    values = [read.to_arrow(raw.columns[name]) for name in names]
    spellings = [_spelling(column, raw, schema, reading) for column in columns]
    forms, numbers = parse_columns(values, spellings)
    if not (spellings[0].decimal or spellings[0].decimal_commas):  # Others have decimal points.
        forms[forms == Form.DECIMAL_COMMA] = Form.UNSURE
    is_plain = ((forms == Form.NUMBER) & (np.abs(numbers) <= MAX_MAGNITUDE)).all(axis=1)
    return numbers, [
        _fault(column, read.plain(values[n]), Parsed(forms[n], numbers[n]), reading)
        for n, column in enumerate(columns)
        if not (column.kind is Kind.NUMBER and is_plain[n])
    ]


def _spelling(column: Column, raw: RawBatch, schema: Schema, reading: Reading) -> Spelling:
    spelling = Spelling.of(column.name, reading, decimal_commas=schema.decimal_commas)
    if reading.decimal == "," and reading.decimal_is_inherited and raw.delimiter in ("", ","):
        # Such queries seldom come from the program that wrote the cases, so 3.750 is in doubt.
        return spelling._replace(decimal=None, decimal_commas=True)
    return spelling


def _spellings(values: pa.Array, spelling: Spelling) -> tuple[list[str], np.ndarray]:
    """As `distinct`, with "" for the user's missing codes too."""
    spellings, positions = read.distinct(values)
    names: list[str] = spellings.to_pylist()
    if codes := {category_spelling(code).lower() for code in spelling.missing}:
        names = ["" if category_spelling(name).lower() in codes else name for name in names]
    return names, positions


def _categories(values: pa.Array, spelling: Spelling) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each value's position among the sorted categories, or NaN; and the categories."""
    spellings, positions = _spellings(values, spelling)
    names = [category_spelling(name) for name in spellings]
    categories = tuple(sorted(set(names) - {""}))
    codes = {name: code for code, name in enumerate(categories)}
    return np.array([codes.get(name, np.nan) for name in names], float)[positions], categories


def _fault(column: Column, values: pa.Array, parsed: Parsed, reading: Reading) -> Fault:
    readable = parsed.having(*READABLE[column.kind], *[Form.FLAG] * reading.for_model)
    readable &= np.abs(parsed.numbers) <= MAX_MAGNITUDE
    bad = ~(readable if reading.for_model else readable | parsed.having(*ABSENT))
    form = Form(parsed.forms[bad.argmax()]) if bad.any() else Form.NUMBER
    if form in ABSENT:
        advice = "A model takes no missing value, so fill it in"
    elif form in _ADVICE:
        advice = _ADVICE[form]
    elif column.kind is Kind.INSTANT and form in READABLE[Kind.DATETIME]:
        advice = _ADVICE[Form.INSTANT]
    else:
        advice = "Write numbers like 1234.5" if column.kind is Kind.NUMBER else "Mend it"
        advice += ", or name the value in missing (--missing)"
    if not reading.of_queries and form not in ABSENT:
        advice += ", name the column in categorical or metadata (--categorical, --metadata)"
    expected = "clearly one number" if form is Form.UNSURE else f"a {column.kind}"
    return Fault(column.name, values, bad, expected, advice)
