"""The form of each value in a column, and the number that it stands for."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kleor_dist.schema.forms import NO_VALUE, NUMBERS, Form
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.values import is_text, matching, plain, to_flags

DAY = 86_400e6  # in microseconds
_MOST_EXACT = 2**53
_TRIAL_ROWS, _FEW_ROWS = 64, 256
_TEXT_TYPES = pa.string(), pa.large_string()

_EXPONENT = r"([eE][+-]?\d+)?"
_GROUP = r"[+-]?[1-9]\d{0,2}"  # the digits before a first mark of thousands
POINTS_AS_THOUSANDS = rf"{_GROUP}(\.\d{{3}})+"
_AMOUNT = r"(\d{1,3}([.,'\x{2019} \x{a0}\x{202f}]\d{3})+([.,]\d+)?|\d*[.,]?\d+)"
_CURRENCY = r"([$€£¥₹]|USD|EUR|GBP|CHF)"
_MONTH = r"(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?)"
_ISO_DATE = r"\d{4}(-\d\d?-|/\d\d?/)\d\d?"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_SPAN = r"^(?:(?P<days>-?\d+) days?,? ?\+?)?(?:(?P<h>\d+):(?P<m>\d+)(?::(?P<s>[\d.]+))?)?$"

# The first pattern that fits gives the form.
_PATTERNS = {
    Form.NA: NO_VALUE,
    Form.LONG: r"-?[1-9]\d{15,}",
    Form.CODE: r"0\d+",
    Form.NUMBER: rf"[+-]?((\d+\.?\d*|\.\d+){_EXPONENT}|(?i:inf(inity)?))",
    Form.FLAG: r"(?i)true|false",
    Form.UNSURE: rf"{_GROUP},\d{{3}}",
    Form.DECIMAL_COMMA: rf"[+-]?\d*,\d+{_EXPONENT}|{_GROUP}(\.\d{{3}})+,\d+",
    Form.GROUPED: rf"{_GROUP}(,\d{{3}})+(\.\d+)?",
    Form.DATETIME: rf"{_ISO_DATE}([ T]{_CLOCK})?",
    Form.INSTANT: rf"{_ISO_DATE}[ T]{_CLOCK} ?(Z|UTC|[+-]\d\d(:?\d\d)?)",
    Form.LOCAL_DATE: (
        rf"({_ISO_DATE}|\d\d?[-/]\d\d?[-/]\d{{2,4}}|\d\d?\.\d\d?\.\d{{4}}|"
        rf"\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T].*)?"
    ),
    Form.TIME: r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?",
    Form.DURATION: rf"-?\d+ days?,? \+?{_CLOCK}|-?\d+ days",
    Form.ADORNED: rf"[-+(']?({_CURRENCY} ?)?-?{_AMOUNT}([ \x{{a0}}]?(%|{_CURRENCY}))?[)-]?",
    Form.EMAIL: r"[^@\s]+@[^@\s]+\.\pL+",
    Form.PROSE: r"(?s)(\S+\s+){4}\S.*",
}
_WITHOUT_DIGITS = Form.FLAG, Form.EMAIL, Form.PROSE  # of the forms after the numbers
_LETTERS_THEN_DIGITS = r"\pL.*\d.*"


class Spelling(NamedTuple):
    """How a column's values are written."""

    missing: Sequence[str] = ()
    decimal: str | None = None  # as the user gave it
    decimal_commas: bool = False  # Other values have shown that a comma is the decimal mark.
    date_format: str | None = None

    @classmethod
    def of(cls, column: str, reading: Reading, *, decimal_commas: bool = False) -> "Spelling":
        missing = reading.missing_codes(column) if reading.missing else ()
        date_format = reading.date_format_of(column) if reading.date_format else None
        return cls(missing, reading.decimal, decimal_commas, date_format)


class Parsed(NamedTuple):
    forms: np.ndarray  # uint8
    numbers: np.ndarray  # float64; NaN for a value that is no number, date, time or flag

    def having(self, *forms: Form) -> np.ndarray:
        wanted = np.zeros(len(Form), bool)
        wanted[list(forms)] = True
        return np.asarray(wanted[self.forms])


def parse(values: pa.Array, spelling: Spelling) -> Parsed:
    """`values` are as `plain` gives them."""
    parsed = _parse_text(values, spelling) if is_text(values) else _parse_typed(values)
    absent = to_flags(values.is_null(nan_is_null=True))
    if spelling.missing:
        codes = pa.array(spelling.missing, pa.large_string())
        code_numbers = _parse_text(codes, Spelling()).numbers
        absent = absent | (parsed.having(*NUMBERS) & np.isin(parsed.numbers, code_numbers))
        if is_text(values):
            absent |= to_flags(pc.is_in(pc.utf8_lower(values), pc.utf8_lower(codes)))
    if not absent.any():
        return parsed
    return Parsed(np.where(absent, 0, parsed.forms), np.where(absent, np.nan, parsed.numbers))


def parse_columns(columns: Sequence[pa.Array], spellings: Sequence[Spelling]) -> Parsed:
    """(columns, rows). Short ones are parsed end to end, as each call of Arrow has a fixed cost."""
    rows, alike = len(columns[0]) if columns else 0, defaultdict(list)
    for number, (column, spelling) in enumerate(zip(columns, spellings, strict=True)):
        alike[column.type if rows <= _FEW_ROWS else number, spelling].append(number)
    parsed = Parsed(*(np.empty((len(columns), rows), each) for each in (np.uint8, float)))
    for (kind, spelling), numbers in alike.items():
        can_join = len(numbers) > 1 and (pa.types.is_primitive(kind) or kind in _TEXT_TYPES)
        for together in [numbers] if can_join else ([each] for each in numbers):
            joined = (
                pa.concat_arrays([columns[each] for each in together])
                if can_join
                else columns[together[0]]
            )
            for out, found in zip(parsed, parse(plain(joined), spelling), strict=True):
                out[together] = found.reshape(len(together), rows)
    return parsed


def _all_of(form: Form, numbers: np.ndarray) -> Parsed:
    return Parsed(np.full(len(numbers), form, np.uint8), numbers)


def _floats(values: pa.Array) -> np.ndarray:
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _parse_typed(values: pa.Array) -> Parsed:
    kind, types = values.type, pa.types
    if types.is_boolean(kind):
        return _all_of(Form.FLAG, _floats(values))
    if types.is_floating(kind):
        return _all_of(Form.NUMBER, _floats(values))
    if types.is_integer(kind):
        parsed = _all_of(Form.NUMBER, _floats(values))
        parsed.forms[np.abs(parsed.numbers) >= _MOST_EXACT] = Form.LONG
        return parsed
    if not types.is_temporal(kind) or types.is_interval(kind):
        return _all_of(Form.NESTED, np.full(len(values), np.nan))
    if types.is_date(kind):
        values = values.cast(pa.timestamp("ms"))
    ticks = values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
    if values.type.unit == "ns":  # float64 cannot count nanoseconds since 1970.
        moments = _floats(pc.divide(ticks, 1000))
    else:
        moments = _floats(ticks) * {"s": 1e6, "ms": 1e3, "us": 1.0}[values.type.unit]
    if types.is_time(kind) or types.is_duration(kind):
        return _all_of(Form.TIME if types.is_time(kind) else Form.DURATION, moments)
    return _with_dates(_all_of(Form.INSTANT if values.type.tz else Form.DATETIME, moments))


def _with_dates(parsed: Parsed) -> Parsed:
    """Programs write a date as midnight, and midnight as a date."""
    timed = np.flatnonzero(parsed.forms == Form.DATETIME)
    parsed.forms[timed[parsed.numbers[timed] % DAY == 0]] = Form.DATE
    return parsed


def _parse_text(text: pa.Array, spelling: Spelling) -> Parsed:
    plainly_spelt = spelling.decimal != "," and not spelling.decimal_commas
    if plainly_spelt and (numbers := _plain_numbers(text)) is not None:
        return _all_of(Form.NUMBER, numbers)
    encoded = text.fill_null("").dictionary_encode()
    forms, numbers = _parse_distinct(encoded.dictionary, spelling)
    positions = encoded.indices.to_numpy()
    return Parsed(forms[positions], numbers[positions])


def _plain_numbers(text: pa.Array) -> np.ndarray | None:
    """A shortcut for the commonest column, where the patterns would find only `Form.NUMBER`."""
    with suppress(pa.ArrowInvalid):
        _floats(text[:_TRIAL_ROWS])  # A cast that fails still reads every value, and slowly.
        numbers = _floats(text)
        ordinary = np.count_nonzero(np.abs(numbers) < 1e15) + text.null_count == len(text)
        digits_only = pc.and_(pc.starts_with(text, "0"), pc.ascii_is_decimal(text))
        codes = pc.and_(digits_only, pc.greater(pc.binary_length(text), 1))
        if ordinary and not pc.any(codes).as_py():
            return numbers
    return None


def _parse_distinct(text: pa.Array, spelling: Spelling) -> Parsed:
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, r"[\x{a0}\x{202f}](\d{3})", r"\1")  # as in 1 234,5
    parsed = _all_of(Form.WORD, np.full(len(text), np.nan))
    rows, rest, has_digits = np.arange(len(text)), text, True
    for form, pattern in [*_PATTERNS.items(), (Form.CODE, _LETTERS_THEN_DIGITS)]:
        if form is Form.FLAG and len(rows):  # Each pattern costs more to compile than to match.
            has_digits = bool(matching(rest, r"(?s).*\d.*").any())
        if (
            len(rows)
            and (has_digits or form in _WITHOUT_DIGITS)
            and (fits := matching(rest, pattern)).any()
        ):
            parsed.forms[rows[fits]], parsed.numbers[rows[fits]] = _read(
                form, rest.filter(fits), spelling
            )
            rows, rest = rows[~fits], rest.filter(~fits)
    _mend_points(text, parsed, spelling)
    if spelling.date_format:
        unread = np.flatnonzero(parsed.having(Form.LOCAL_DATE, Form.CODE, Form.WORD, Form.PROSE))
        moments = _moments(text.take(unread), spelling.date_format)
        read = unread[~np.isnan(moments)]
        parsed.numbers[unread] = moments
        parsed.forms[read] = Form.INSTANT if "%z" in spelling.date_format else Form.DATETIME
    return _with_dates(parsed)


def _read(form: Form, text: pa.Array, spelling: Spelling) -> tuple[np.ndarray | Form, np.ndarray]:
    """The numbers of values that fit a form's pattern, and the forms that they turn out to have."""
    if form is Form.UNSURE and (spelling.decimal or spelling.decimal_commas):
        form = Form.GROUPED if spelling.decimal == "." else Form.DECIMAL_COMMA
    match form:
        case Form.NUMBER | Form.GROUPED:
            return form, _floats(pc.replace_substring(text, ",", ""))
        case Form.DECIMAL_COMMA if spelling.decimal != ".":
            return form, _floats(
                pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
            )
        case Form.DECIMAL_COMMA:
            form = Form.UNSURE
        case Form.LONG:
            numbers = _floats(text)
            return np.where(np.abs(numbers) < _MOST_EXACT, Form.NUMBER, form), numbers
        case Form.FLAG:
            return form, _floats(text.cast(pa.bool_()))
        case Form.DATETIME | Form.INSTANT:
            moments = _moments(pc.replace_substring(text, "UTC", "+00"), "ISO8601")
            return np.where(np.isnan(moments), Form.LOCAL_DATE, form), moments
        case Form.TIME | Form.DURATION:
            parts = pc.extract_regex(text, _SPAN).flatten()
            days, hours, minutes, seconds = (_floats(pc.utf8_lpad(p, 1, "0")) for p in parts)
            return form, days * DAY + (hours * 60 + minutes) * 60e6 + np.round(seconds * 1e6)
    return form, np.full(len(text), np.nan)


def _mend_points(text: pa.Array, parsed: Parsed, spelling: Spelling) -> None:
    """Beside decimal commas, the point in 1.234 may mark thousands."""
    if spelling.decimal == "," or spelling.decimal_commas:
        fits = matching(text, POINTS_AS_THOUSANDS)
        if spelling.decimal:
            others = (parsed.forms == Form.NUMBER) & to_flags(pc.match_substring(text, "."))
            parsed.forms[others], parsed.numbers[others] = Form.UNSURE, np.nan
            whole = _floats(pc.replace_substring(text.filter(fits), ".", ""))
            parsed.forms[fits], parsed.numbers[fits] = Form.NUMBER, whole
        else:
            parsed.forms[fits], parsed.numbers[fits] = Form.UNSURE, np.nan


def _moments(text: pa.Array, layout: str) -> np.ndarray:
    """Microseconds since 1970, or NaN. Arrow's own parser takes 31 February for a day in March."""
    import pandas as pd

    found = pd.to_datetime(text.to_pandas(), format=layout, utc=True, errors="coerce")
    return _parse_typed(pa.array(found)).numbers
