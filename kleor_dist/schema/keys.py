"""Targets, labels and ids: what their values are like, and the keys that they become."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from kleor_dist.arrays import as_text
from kleor_dist.errors import InvalidInput
from kleor_dist.schema.batches import ClassKeys, Fault, Raw
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.forms import ABSENT, NUMBERS, WHOLE_NUMBER, Form
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.records import KeyKind
from kleor_dist.schema.spellings import class_spelling


class Trait(StrEnum):
    """Something that at least one of a role's values is."""

    ZERO = "0"
    MINUS_ONE = "-1"
    ABOVE_ONE = "above 1"
    BELOW_MINUS_ONE = "below -1"
    FRACTION = "between 0 and 1"
    DECIMAL = "another decimal"
    NUMBER = "a number"
    FLAG = "true or false"
    WORD = "a word"
    MISSING = "missing"  # noted only of labels
    DECLARED_TEXT = "text, by its type"
    UNREAD = "in an array of class ids or scores"  # whose type says enough


class KeyValues:
    """A role's values. Text is looked at once for each spelling, and not for each row."""

    def __init__(self, raw: Raw, reading: Reading, name: str) -> None:
        self.raw, self.name, self._reading = raw, name, reading
        self.declared_text = False
        self.array: np.ndarray | None = None  # numbers, flags, or a row of values for each row
        self._null: np.ndarray | None = None
        if isinstance(raw, np.ndarray) and (raw.dtype.kind in "biuf" or raw.ndim > 1):
            self.array = raw
        else:
            self._read_column()

    def _read_column(self) -> None:
        import pyarrow as pa

        from kleor_dist.schema import values as read

        declared = read.to_arrow(self.raw)
        self.declared_text, self._column = read.declares_text(declared), read.plain(declared)
        column, types = self._column, pa.types
        if not read.is_text(column) and (shape := read.vector_shape(column)):
            self.array, self._null = read.as_vectors(column, shape)
        elif any(f(column.type) for f in (types.is_integer, types.is_floating, types.is_boolean)):
            self._null = read.to_flags(column.is_null())
            filled = column.fill_null(pa.scalar(0).cast(column.type))
            self.array = filled.to_numpy(zero_copy_only=False)
        elif types.is_nested(column.type) or "binary" in str(column.type):
            raise InvalidInput(f"Column {self.name!r} must be numbers or text, not {column.type}.")

    @cached_property
    def _distinct(self) -> tuple[Any, np.ndarray]:
        from kleor_dist.schema import values as read

        return read.distinct(self._column if self.array is None else read.plain(self.array))

    @cached_property
    def parsed(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's form, and its number."""
        if self.array is None:
            from kleor_dist.schema.parsing import Spelling, parse
            from kleor_dist.schema.values import plain

            spellings, positions = self._distinct
            forms, numbers = parse(plain(spellings), Spelling(self._codes, self._reading.decimal))
            return forms[positions], numbers[positions]
        numbers = self.array.astype(np.float64)
        form = Form.FLAG if self.array.dtype == bool else Form.NUMBER
        missing = np.isnan(numbers) if self._null is None else self._null | np.isnan(numbers)
        if self._codes:
            missing |= np.isin(self._spelt(), [class_spelling(code) for code in self._codes])
        return np.where(missing, Form.MISSING, form), np.where(missing, np.nan, numbers)

    def numbers(self, *, flags: bool = True) -> np.ndarray:
        """NaN for each value that is no finite number."""
        forms, numbers = self.parsed
        numeric = np.isin(forms, [*NUMBERS, *[Form.FLAG] * flags]) & np.isfinite(numbers)
        return np.where(numeric, numbers, np.nan)

    def whole_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """int64, and which values are none."""
        if self.array is not None and self.array.dtype.kind in "biu" and not self._codes:
            return self.array.astype(np.int64), self.unreadable_rows
        numbers = self.numbers()
        bad = ~((numbers == np.round(numbers)) & (np.abs(numbers) < 2.0**63))
        return np.where(bad, 0, numbers).astype(np.int64), bad

    def names(self) -> np.ndarray:
        """Text, which is "" where a value is missing."""
        names = self._spelt()
        absent = np.isin(names, [class_spelling(code) for code in self._codes])
        return np.where(absent | self.unreadable_rows, "", names)

    def exact_text(self) -> Any:
        """An Arrow array, with each value as it was spelt."""
        import pyarrow as pa

        return self._column.cast(pa.large_string())

    @property
    def unreadable_rows(self) -> np.ndarray:
        return np.zeros(len(self.raw), bool) if self._null is None else self._null

    @property
    def has_rows(self) -> bool:
        return self.array is not None and self.array.ndim > 1

    def _spelt(self) -> np.ndarray:
        spellings, positions = self._distinct
        return np.asarray(np.array([class_spelling(s) for s in spellings.to_pylist()])[positions])

    @property
    def _codes(self) -> Sequence[str]:
        # Codes for every column are not for these: 0 or -1 is a class as often as it is a code.
        return self._reading.missing_codes(self.name, shared=False)


def traits_of(
    role: str, raw: Raw, reading: Reading, name: str, *, typed: bool
) -> tuple[Trait, ...]:
    values = KeyValues(one_per_row(raw), reading, name)
    found = {Trait.DECLARED_TEXT: typed and values.declared_text}
    if role == "ids" and values.array is None:
        from kleor_dist.schema.values import matching

        found[Trait.WORD] = (
            typed or not matching(values.exact_text().drop_null(), WHOLE_NUMBER).all()
        )
    elif role != "ids" and not values.has_rows:
        forms, numbers = values.parsed[0], values.numbers(flags=False)
        present = np.flatnonzero(np.bincount(forms, minlength=1))
        found |= _number_traits(numbers[~np.isnan(numbers)])
        found[Trait.MISSING] = role == "labels" and Form.MISSING in present
        found[Trait.FLAG] = Form.FLAG in present
        found[Trait.WORD] = not set(present) <= {*ABSENT, *NUMBERS, Form.FLAG}
    return tuple(sorted(trait for trait, holds in found.items() if holds))


def _number_traits(numbers: np.ndarray) -> dict[Trait, bool]:
    decimals = numbers[numbers != np.round(numbers)]
    fractions = (decimals > 0) & (decimals < 1)
    return {
        Trait.NUMBER: len(numbers) > 0,
        Trait.ZERO: 0 in numbers,
        Trait.MINUS_ONE: -1 in numbers,
        Trait.ABOVE_ONE: numbers.max(initial=0) > 1,
        Trait.BELOW_MINUS_ONE: numbers.min(initial=0) < -1,
        Trait.FRACTION: bool(fractions.any()),
        Trait.DECIMAL: not fractions.all(),
    }


def kind_of(traits: Collection[Trait]) -> KeyKind:
    """From the traits of all of a role's values."""
    if Trait.WORD in traits or (Trait.FLAG in traits and Trait.NUMBER in traits):
        return KeyKind.TEXT
    if Trait.FRACTION in traits or Trait.DECIMAL in traits:
        outside = Trait.DECIMAL, Trait.MINUS_ONE, Trait.ABOVE_ONE, Trait.BELOW_MINUS_ONE
        return KeyKind.DECIMAL if set(outside) & set(traits) else KeyKind.PROBABILITY
    if Trait.DECLARED_TEXT in traits:
        return KeyKind.TEXT
    return KeyKind.FLAG if Trait.FLAG in traits else KeyKind.WHOLE


def one_per_row(raw: Raw) -> Raw:
    """A model with one output gives a column, where a flat array is meant."""
    return raw[:, 0] if isinstance(raw, np.ndarray) and raw.shape[1:] == (1,) else raw


def encode_classes(
    values: KeyValues, kind: KeyKind, thresholds: Sequence[float] = ()
) -> tuple[ClassKeys, Fault]:
    """Each row's class depends on its own value and the kind, and on no other row."""
    expected, advice = "a class", "Mend it"
    if values.array is not None and values.has_rows:
        return _from_scores(values, values.array, kind)
    if kind in (KeyKind.TEXT, KeyKind.DECIMAL):
        keys = values.names() if kind is KeyKind.TEXT else _decimal_names(values)
        bad = keys == ""
    elif kind is KeyKind.BANDS:
        numbers, expected = values.numbers(), "a number, as thresholds need"
        keys, bad = np.searchsorted(thresholds, numbers), np.isnan(numbers)
    else:
        keys, bad = values.whole_numbers()
        advice = "The cases have class ids, not names"
        if kind is not KeyKind.WHOLE and bad.any():  # Two classes: a fraction is a probability.
            numbers = values.numbers()
            fractions = (numbers > 0) & (numbers < 1)
            keys, bad = np.where(fractions, numbers > 0.5, keys), bad & ~fractions
        if kind is KeyKind.FLAG:
            keys, bad, advice = keys == 1, bad | (keys >> 1 != 0), "The classes are true and false"
    return ClassKeys(keys), Fault(values.name, values.raw, bad, expected, advice)


def _decimal_names(values: KeyValues) -> np.ndarray:
    numbers, positions = np.unique(values.numbers(), return_inverse=True)
    spelt = [class_spelling(repr(number + 0)) for number in numbers.tolist()]  # 0 for -0.
    names = np.array(spelt, str)[positions]
    if (others := names == "nan").any():
        return np.where(
            np.isin(values.parsed[0], ABSENT), "", np.where(others, values.names(), names)
        )
    return names


def _from_scores(values: KeyValues, scores: np.ndarray, kind: KeyKind) -> tuple[ClassKeys, Fault]:
    if scores.ndim > 2 or scores.dtype.kind not in "biuf" or kind is KeyKind.BANDS:
        expected = "(rows,)" if kind is KeyKind.BANDS else "(rows,), or (rows, classes) of numbers"
        raise InvalidInput(f"The {values.name} have shape {scores.shape}; expected {expected}.")
    ones = np.count_nonzero(scores == 1, axis=1)
    several = (ones > 1) & (ones == np.count_nonzero(scores, axis=1))
    bad = several | ~scores.any(axis=1) | ~np.isfinite(scores).all(axis=1) | values.unreadable_rows
    if several.any():
        advice = "These are multi-hot, with several classes for a case: choose one column"
    else:
        advice = "Rows of NaN or all zeros name no class"
    keys = scores.argmax(axis=1)
    keys = keys.astype({KeyKind.TEXT: str, KeyKind.FLAG: bool}.get(kind, np.int64))
    fault = Fault(values.name, values.raw, bad, "one class", advice)
    return ClassKeys(keys, scores.shape[1], scores), fault


def encode_labels(values: KeyValues, kind: KeyKind) -> np.ma.MaskedArray:
    """Masked where a row has none. Labels are carried along, so an array keeps its type."""
    if values.array is not None and values.has_rows:
        return np.ma.MaskedArray(values.array)
    if kind is KeyKind.TEXT or (kind is KeyKind.DECIMAL and values.array is None):
        return np.ma.masked_equal(encode_classes(values, kind)[0].keys, "")
    missing = np.isnan(numbers := values.numbers())
    if values.array is not None and (values.array is values.raw or values.array.dtype.kind != "f"):
        return np.ma.MaskedArray(values.array, missing)
    dtype = {KeyKind.WHOLE: np.int64, KeyKind.FLAG: bool}.get(kind, np.float64)
    return np.ma.MaskedArray(np.where(missing, 0, numbers).astype(dtype), missing)


def classes_of_labels(labels: np.ndarray, kind: KeyKind, origin: Origin) -> ClassKeys:
    """Of labels as `encode_labels` left them. The key of one that is masked means nothing."""
    if labels.dtype.kind == "U" and labels.ndim == 1:
        return ClassKeys(np.ma.getdata(labels))
    values = KeyValues(one_per_row(np.ma.getdata(labels)), Reading(), "labels")
    classes, fault = encode_classes(values, kind)
    unlabelled = np.ma.getmaskarray(labels).reshape(len(labels), -1).any(axis=1)
    origin.refuse(fault.bad & ~unlabelled, f"a label is not {fault.expected}. {fault.advice}")
    return classes


def encode_ids(values: KeyValues, kind: KeyKind) -> tuple[np.ndarray, Fault]:
    if values.has_rows:
        raise InvalidInput(f"The {values.name} must be one key for each row.")
    if isinstance(values.raw, np.ndarray) and values.raw.dtype.kind == "U":
        ids, bad = values.raw, values.unreadable_rows
    elif values.array is not None:
        bad = np.isnan(values.parsed[1])
        ids = values.array.astype(str) if kind is KeyKind.TEXT else values.array
    else:
        text = values.exact_text()
        bad = np.asarray(text.is_null())
        filled = text.fill_null("" if kind is KeyKind.TEXT else "0")
        ids = (
            as_text(np.asarray(filled))
            if kind is KeyKind.TEXT
            else np.asarray(filled.cast("int64"))
        )
    return ids, Fault(values.name, values.raw, bad, "an id")
