"""Declaring an option once, for Python, the command line and job files.

A set of options is a `TypedDict` whose fields are each annotated with an `Option`. See
`BuildOptions` and `ExplainOptions`. Nothing here imports NumPy, so that `--help` stays quick.
"""

import codecs
import inspect
import math
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Annotated, Any, NamedTuple, TypedDict

from kleor_dist.errors import InvalidInput
from kleor_dist.limits import require_choice, require_count

Check = Callable[[str, Any], Any]  # From an option's name and value, to the value to use.

EVERY_COLUMN = ""  # In an option that goes by column, the key of what holds for all.
FORMATS = ("csv", "parquet", "jsonl", "tfrecord", "tar", "npy", "npz")


class ColumnOrFile(str):
    """In a job file: a column's name, or the place of a .npy file."""


class Place(str):
    """In a job file: a URL, or a path relative to the file."""


class Text(NamedTuple):
    """How an option is written outside Python."""

    toml_type: Any
    metavar: str = ""  # none for a switch
    parse: Callable[[str], Any] = str  # A list or dict from here grows if the flag is repeated.


class Option(NamedTuple):
    default: Any
    help: str
    text: Text | None = None  # None if only Python can give it
    check: Check | None = None
    flag: str = ""  # by default, the name with hyphens
    kept: bool = True  # A store keeps it for the next build.


@cache
def options_of(declaration: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in declaration.__annotations__.items()}


def checked(declaration: type, given: Mapping[str, Any]) -> Any:
    """Every option, in its usual form: those that were given, and the defaults of the others."""
    options = options_of(declaration)
    if unknown := given.keys() - options.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    values = {name: option.default for name, option in options.items()}
    for name, value in given.items():
        check, unset = options[name].check, value is None and options[name].default is None
        values[name] = check(name, value) if check and not unset else value
    return values


def takes[Function: Callable[..., Any]](declaration: type) -> Callable[[Function], Function]:
    """List the options in a function's signature, and in its docstring for `{options}`."""

    def decorate(function: Function) -> Function:
        signature, options = inspect.signature(function), options_of(declaration)
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(n, keyword, default=o.default) for n, o in options.items()]
        *own, _ = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        before, found, after = (function.__doc__ or "").partition("{options}")
        indent = before.rpartition("\n")[2]
        lines = [
            textwrap.fill(
                f"{name}: {option.help}",
                100,
                initial_indent=indent,
                subsequent_indent=f"{indent}    ",
            )
            for name, option in options.items()
        ]
        function.__doc__ = before + "\n".join(lines).lstrip() * bool(found) + after
        return function

    return decorate


def one_of(choices: Collection[str]) -> Check:
    def check(name: str, value: Any) -> Any:
        require_choice(name, value, choices)
        return value

    return check


def count_up_to(most: int) -> Check:
    def check(name: str, value: Any) -> int:
        require_count(name, value, most)
        return int(value)

    return check


def switch(name: str, value: Any) -> bool:
    return bool(value)


def column_names(name: str, value: Any) -> tuple[str, ...] | None:
    return tuple(dict.fromkeys(_texts(name, value, "a list of column names"))) or None


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def split(text: str) -> list[str]:
    return text.split(",")


def name_or_number(text: str) -> str | int:
    return int(text) if text.removeprefix("-").isdecimal() else text


def _texts(name: str, value: Any, expected: str) -> tuple[str, ...]:
    listed = [value] if isinstance(value, str | Real) else value
    if not (isinstance(listed, Collection) and all(isinstance(n, str | Real) for n in listed)):
        raise InvalidInput(f"{name} must be {expected}, not {value!r}.")
    return tuple(str(each).strip() for each in listed)


def _header(name: str, value: Any) -> tuple[str, ...] | bool | None:
    return value if isinstance(value, bool) else _texts(name, value, "a list of names") or None


def _parse_header(text: str) -> list[str] | bool:
    return {"true": True, "false": False}.get(text.lower(), split(text))


def _encoding(name: str, value: Any) -> str:
    try:
        "".encode(codec := codecs.lookup(value).name)
    except (LookupError, TypeError):
        raise InvalidInput(f'{name} must be like "cp1252" or "utf-16", not {value!r}.') from None
    return codec


def _missing(name: str, value: Any) -> dict[str, tuple[str, ...]] | None:
    named = value if isinstance(value, Mapping) else {EVERY_COLUMN: value}
    codes = {str(column): _texts(name, named[column], "a list of values") for column in named}
    return {column: each for column, each in codes.items() if each} or None


def _parse_missing(text: str) -> dict[str, list[str]]:
    column, _, codes = text.rpartition("=")
    return {column: split(codes)}


def _date_formats(name: str, value: Any) -> dict[str, str] | None:
    named = value if isinstance(value, Mapping) else {EVERY_COLUMN: value}
    return {str(column): _date_format(name, named[column]) for column in named} or None


def _date_format(name: str, value: Any) -> str:
    import pandas as pd

    try:
        if isinstance(value, str) and "%" in value:
            pd.to_datetime(["x"], format=value, errors="coerce")
            return value
    except (ValueError, re.error):
        pass
    raise InvalidInput(f'{name} must be like "%d/%m/%Y", not {value!r}.')


def _parse_date_format(text: str) -> dict[str, str]:
    column, _, layout = text.rpartition("=")
    return {column: layout}


COLUMN = Text(ColumnOrFile, "COL")
CLASSIFIER_FILE = Text(Place, "FILE.joblib")
NAMES = Text(list[str], "COL,COL", split)
SWITCH = Text(bool)
_Codes = list[str | int | float]


class FileOptions(TypedDict, total=False):
    """How a source is written. Queries are read as their cases were, unless given their own."""

    format: Annotated[
        str | None,
        Option(
            None,
            f"The format of files whose ending does not tell: {', '.join(FORMATS)}.",
            Text(str, "FORMAT"),
            one_of(FORMATS),
        ),
    ]
    header: Annotated[
        Sequence[str] | bool | None,
        Option(
            None,
            "The names of the columns, for CSV files that have no header; or true if the first "
            "line is one though it looks like data; or false to number the columns from 0.",
            Text(list[str] | bool, "NAME,NAME", _parse_header),
            _header,
        ),
    ]
    encoding: Annotated[
        str | None,
        Option(
            None, "Of text files, such as cp1252; by default UTF-8.", Text(str, "NAME"), _encoding
        ),
    ]
    missing: Annotated[
        Sequence[str | float] | Mapping[str, Sequence[str | float]] | None,
        Option(
            None,
            "Codes that mean no value, such as -9: for all features and metadata, or by column.",
            Text(_Codes | dict[str, _Codes], "[COL=]CODE,CODE", _parse_missing),
            _missing,
        ),
    ]
    decimal: Annotated[
        str | None,
        Option(
            None,
            'The decimal mark, "." or ",", where numbers such as 1,234 leave it in doubt.',
            Text(str, "MARK"),
            one_of((".", ",")),
        ),
    ]
    date_format: Annotated[
        str | Mapping[str, str] | None,
        Option(
            None,
            "For dates that are not written year first, such as %d/%m/%Y: for all columns, or by "
            "column.",
            Text(str | dict[str, str], "[COL=]FORMAT", _parse_date_format),
            _date_formats,
        ),
    ]
