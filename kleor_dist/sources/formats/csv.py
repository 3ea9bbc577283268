"""CSV and TSV files. Arrow parses them, as text; the `csv` module finds headers and lines."""

import csv
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_LINE
from kleor_dist.schema.reading import ROLES, Reading, find_name
from kleor_dist.sources.formats.text import open_bytes, open_lines
from kleor_dist.sources.tables import TableReader
from kleor_dist.store.fs import Storage

_DELIMITERS = ",;\t|"
_TITLE = "Remove whatever stands above the header"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]+')


class _Record(NamedTuple):
    line: int
    last_line: int
    values: list[str]


@contextmanager
def open_csv(storage: Storage, path: str, reading: Reading) -> Iterator[TableReader]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    yield _CsvTable(path, reading, storage)


class _CsvTable(TableReader):
    typed = False

    def __init__(self, name: str, reading: Reading, storage: Storage) -> None:
        super().__init__(name, reading)
        self._storage, self._quotes_checked = storage, False
        self.delimiter, self._hint_lines = self._find_delimiter()
        with closing(self._records()) as records:
            opening = list(islice(records, 2))
        if not opening:
            raise InvalidInput(f"{name} is empty; it needs a header, and a line for each case.")
        self._names, self._has_header = self._find_names(opening)
        self._header_line = opening[0].line
        self._skipped_lines = opening[0].last_line if self._has_header else opening[0].line - 1
        self._is_empty = len(opening) == self._has_header
        self._require_fit(
            opening[-1]
        )  # Now, or a title would be taken for a header that lacks columns.

    def header(self) -> Sequence[str]:
        """Without the unnamed columns that a spreadsheet leaves. The first may be an index."""
        return [name for number, name in enumerate(self._names) if name or number == 0]

    def chunks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        if self._is_empty:
            return
        positions = {name: number for number, name in reversed(list(enumerate(self._names)))}
        for batch in self._parse():
            self._check(batch)
            table = pa.table([batch.column(positions[name]) for name in names], names)
            table = table if (filled := _filled_rows(batch)) is None else table.filter(filled)
            yield table.slice(min(start, len(table)))
            start = max(0, start - len(table))

    def place(self, row: int) -> str:
        with closing(self._records()) as records:
            return f"line {next(islice(records, row + self._has_header, None)).line}"

    def _find_delimiter(self) -> tuple[str, int]:
        """And the number of lines that Excel's hint takes, if the file has one."""
        with open_lines(self._storage, self.name, self.reading.encoding) as text:
            lines = list(islice((line for line in text if line.strip(f" \r\n{_DELIMITERS}")), 3))
        if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
            return hint[1], 1

        def widths(delimiter: str) -> list[int]:
            with _placing(self.name, 1):
                return [len(values) for values in csv.reader(lines, delimiter=delimiter)]

        if isinstance(names := self.reading.header, tuple):  # Commas last: they may be decimal.
            for delimiter in ";\t|, " if len(names) > 1 else ",":
                if widths(delimiter)[:1] == [len(names)]:
                    return delimiter, 0
        return max(_DELIMITERS, key=widths), 0

    def _find_names(self, opening: list[_Record]) -> tuple[list[str], bool]:
        """And whether the first line holds them."""
        first, given = [value.strip() for value in opening[0].values], self.reading.header
        if isinstance(given, tuple):
            # Queries often have a header though the cases had none.
            own = 2 * sum(find_name(value, given) is not None for value in first) > len(first)
            return (first if own else list(given)), own
        if given is False:
            return [str(number) for number in range(len(first))], False
        if given is None and _looks_like_data(first, opening[-1].values, self.reading):
            raise InvalidInput(
                f"{self.name}, line {opening[0].line} looks like a case, and not a header. Give "
                "the columns' names as header (--header NAME,NAME,...); or false to number them; "
                "or true if that line is the header."
            )
        return first, True

    def _parse(self) -> Iterator[pa.RecordBatch]:
        numbers = [str(number) for number in range(len(self._names))]
        options = (
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=MAX_LINE,
                skip_rows=self._skipped_lines,
                column_names=numbers,
                encoding=self.reading.encoding or "utf8",
            ),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                invalid_row_handler=self._skip_if_blank,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.large_string())),
        )
        try:
            with (
                open_bytes(self._storage, self.name) as file,
                arrow_csv.open_csv(file, *options) as reader,
            ):
                yield from reader
        except (pa.ArrowInvalid, UnicodeError):
            self._require_even_lines()
            raise

    def _skip_if_blank(self, row: arrow_csv.InvalidRow) -> str:
        return "error" if row.text.replace(self.delimiter, "").strip() else "skip"

    def _check(self, batch: pa.RecordBatch) -> None:
        self._require_names(lambda number: bool(pc.any(_is_filled(batch.column(number))).as_py()))
        # Arrow lets a quotation mark that is never closed swallow the lines below it.
        if not self._quotes_checked and any(map(_spans_lines, batch.columns)):
            self._require_even_lines()
            self._quotes_checked = True

    def _require_even_lines(self) -> None:
        for record in self._records(strict=True):
            self._require_fit(record)

    def _require_fit(self, record: _Record) -> None:
        count, width = len(record.values), len(self._names)
        if count != width:
            header = f"the header on line {self._header_line}" if self._has_header else "header"
            raise InvalidInput(
                f"{self.name}, line {record.line}, column {min(count, width) + 1}: this line has "
                f"{count} cells, but {header} has {width}. {_TITLE} or below the table, and put "
                "quotation marks round values that hold the delimiter."
            )
        self._require_names(lambda number: bool(record.values[number].strip()))

    def _require_names(self, is_used: Callable[[int], bool]) -> None:
        for number, name in enumerate(self._names):
            if number and not name and is_used(number):
                raise InvalidInput(
                    f"{self.name}, line {self._header_line}, column {number + 1}: the header has "
                    f"no name here. {_TITLE}, and name every column."
                )

    def _records(self, *, strict: bool = False) -> Generator[_Record]:
        """Those that are not blank."""
        with open_lines(self._storage, self.name, self.reading.encoding) as text:
            reader = csv.reader(text, delimiter=self.delimiter, strict=strict)
            hints = self._hint_lines
            while True:
                with _placing(self.name, line := reader.line_num + 1):
                    if (values := next(reader, None)) is None:
                        return
                if any(value.strip(f" {_DELIMITERS}") for value in values):
                    if not hints:
                        yield _Record(line, reader.line_num, values)
                    hints = 0


@contextmanager
def _placing(file: str, line: int) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise InvalidInput(
            f"{file}, line {line}: a quotation mark is not closed, or a value is too long "
            f"({error}). Within a quoted value, write the mark twice."
        ) from error


def _looks_like_data(first: list[str], second: list[str], reading: Reading) -> bool:
    """Whether the first line has numbers wherever the next does, and nothing shows it a header."""
    numbers = [value for value in first if _NUMBER.fullmatch(value)]
    words = [value for value in first if not _NUMBER.fullmatch(value)]
    named = any(find_name(name, words) for name in (*reading.named_columns, *ROLES, "label", "id"))
    by_pandas = numbers == [str(number) for number in range(len(numbers))]
    known = reading.of_queries and reading.features and set(reading.features) <= set(first)
    below = [above for above, v in zip(first, second, strict=False) if _NUMBER.fullmatch(v.strip())]
    alike = 2 * sum(bool(_NUMBER.fullmatch(value)) for value in below) > len(below)
    return alike and not (named or by_pandas or known)


def _is_filled(values: pa.Array) -> pa.Array:
    return pc.not_equal(pc.utf8_trim_whitespace(values), "")


def _filled_rows(batch: pa.RecordBatch) -> pa.Array | None:
    """Which rows are not blank; None if all, which the first column most often shows."""
    filled = pa.scalar(False)
    for values in batch.columns:
        filled = pc.or_(filled, _is_filled(values))
        if pc.all(filled).as_py():
            return None
    return filled


def _spans_lines(values: pa.Array) -> bool:
    content = values.buffers()[2].to_pybytes()
    return b"\n" in content or b"\r" in content
