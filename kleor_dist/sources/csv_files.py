"""CSV and TSV files. Arrow parses them, as text; the `csv` module finds headers and lines."""

import csv
import io
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kleor_dist.errors import InvalidInput
from kleor_dist.schema import Reading
from kleor_dist.sources.tables import TableCases, require_distinct
from kleor_dist.store.fs import Storage

_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 2**22  # No row may be longer.
_TITLE = "Remove whatever stands above the header"


@contextmanager
def open_csv(storage: Storage, path: str, reading: Reading) -> Iterator[TableCases]:
    try:
        yield _CsvTable(path, reading, storage)
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path} is not UTF-8 text ({error}); save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InvalidInput(f"Cannot read {path}: {error}; is a quotation mark unpaired?") from error


class _CsvTable(TableCases):
    typed = False

    def __init__(self, name: str, reading: Reading, storage: Storage) -> None:
        super().__init__(name, reading)
        self._storage = storage
        self._delimiter = max(_DELIMITERS, key=self._first_widths)
        with closing(self._records(self._delimiter)) as records:
            self._header_line, self._header_end, header = next(records, (0, 0, []))
        if not header:
            raise InvalidInput(f"{name} is empty; it needs a header, and a line for each case.")
        self._names = [name.strip() for name in header]
        require_distinct(list(filter(None, self._names)), f"{name}, line {self._header_line}")

    def chunks(self, start: int, names: Sequence[str] | None) -> Iterator[pa.Table]:
        numbers = [str(number) for number in range(len(self._names))]
        options = (
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=self._header_end,
                column_names=numbers,
            ),
            arrow_csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                invalid_row_handler=self._skip_if_blank,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string())),
        )
        if self._record(0) is None:
            return
        try:
            with (
                self._storage.open(self.name) as file,
                arrow_csv.open_csv(file, *options) as reader,
            ):
                for batch in reader:
                    table = self._named(pa.Table.from_batches([batch]))
                    yield table.slice(min(start, len(table)))
                    start = max(0, start - len(table))
        except pa.ArrowInvalid:
            self._require_even_lines()
            raise

    def count(self) -> int:
        return sum(map(len, self.chunks(0, None)))

    def place(self, row: int) -> str:
        return f"line {self._record(row)}"

    def _named(self, table: pa.Table) -> pa.Table:
        """Without empty rows, or the empty columns that a spreadsheet leaves."""
        filled = [pc.not_equal(pc.utf8_trim_whitespace(cells), "") for cells in table.columns]
        kept = [number for number, name in enumerate(self._names) if name or number == 0]
        for number in set(range(len(filled))) - set(kept):
            if pc.any(filled[number]).as_py():
                raise InvalidInput(
                    f"{self.name}, line {self._header_line}, column {number + 1}: the header has "
                    f"no name here. {_TITLE}, and name every column."
                )
        table = table.select(kept).rename_columns([self._names[number] for number in kept])
        return table.filter(reduce(pc.or_, filled))

    def _skip_if_blank(self, row: arrow_csv.InvalidRow) -> str:
        return "error" if row.text.replace(self._delimiter, "").strip() else "skip"

    def _require_even_lines(self) -> None:
        width = len(self._names)
        for line, _, cells in self._records(self._delimiter):
            if len(cells) != width:
                raise InvalidInput(
                    f"{self.name}, line {line}, column {min(len(cells), width) + 1}: this line "
                    f"has {len(cells)} cells, but the header on line {self._header_line} has "
                    f"{width}. {_TITLE} or below the table, and write decimals with a point."
                )

    def _first_widths(self, delimiter: str) -> list[int]:
        with closing(self._records(delimiter)) as records:
            return [len(cells) for *_, cells in islice(records, 3)]

    def _record(self, row: int) -> int | None:
        """The line on which a row starts."""
        with closing(self._records(self._delimiter)) as records:
            return next((line for line, *_ in islice(records, row + 1, None)), None)

    def _records(self, delimiter: str) -> Generator[tuple[int, int, list[str]]]:
        """The first line, last line and cells of each record that is not blank."""
        csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
        with io.TextIOWrapper(self._storage.open(self.name), "utf-8-sig", newline="") as text:
            reader, line = csv.reader(text, delimiter=delimiter), 1
            for cells in reader:
                if any(cell.strip(f" {_DELIMITERS}") for cell in cells):
                    yield line, reader.line_num, cells
                line = reader.line_num + 1
