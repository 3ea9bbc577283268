"""The forms that a single value can have. Each value has one, whatever stands around it."""

from enum import IntEnum, auto

from kleor_dist.schema.records import Kind

WHOLE_NUMBER = r"(0|-?[1-9][0-9]{0,17})"  # as it would be written again, so not 007
NO_VALUE = r"(?i:n/?a|#n/a|na[nt]|<na>|null|none|\\N|[-?.])"


class Form(IntEnum):
    MISSING = 0  # empty, null, NaN, or one of the user's codes
    NA = auto()  # a word such as NA or ?: missing among numbers, and otherwise a word
    NUMBER = auto()
    DECIMAL_COMMA = auto()  # 1,5 or 1.234,5
    GROUPED = auto()  # 1,234.5 or 1,234,567
    UNSURE = auto()  # 1,234, unless the decimal mark is known
    ADORNED = auto()  # $5, 20% or 1 234
    LONG = auto()  # a whole number that float64 cannot hold
    DATE = auto()
    DATETIME = auto()
    INSTANT = auto()  # with a time zone
    LOCAL_DATE = auto()  # 01/02/03, or a day that no calendar has
    TIME = auto()
    DURATION = auto()
    FLAG = auto()
    EMAIL = auto()
    PROSE = auto()
    CODE = auto()  # 007 or PC 175
    WORD = auto()
    VECTOR = auto()  # a list of numbers
    NESTED = auto()  # any other list, a record, or bytes


NUMBERS = (Form.NUMBER, Form.DECIMAL_COMMA, Form.GROUPED)
ABSENT = (Form.MISSING, Form.NA)

# What a column of each kind can take, besides missing values.
READABLE = {
    Kind.NUMBER: NUMBERS,
    Kind.DATE: (Form.DATE, Form.DATETIME),
    Kind.DATETIME: (Form.DATE, Form.DATETIME),
    Kind.INSTANT: (Form.INSTANT,),
    Kind.TIME: (Form.TIME,),
    Kind.DURATION: (Form.DURATION, Form.TIME),
}
