"""The schema of a version, as its manifest records it."""

from enum import StrEnum

from msgspec import Struct

AMOUNTS = (
    "If they are amounts, such as prices, cut them into classes with thresholds (--thresholds)."
)
UNTYPED_TEXT = "words"  # The `frame_dtype` of a CSV column that pandas would not take for numbers.
_FEW_CLASSES = 10


class Kind(StrEnum):
    """What a column holds. Dates and times are kept as microseconds."""

    NUMBER = "number"
    CATEGORY = "category"
    DATE = "date"
    DATETIME = "date and time"
    INSTANT = "date and time in UTC"
    TIME = "time of day"
    DURATION = "duration"
    TEXT = "text"  # Metadata, or a model's input: it is kept as it is spelt.

    @property
    def is_temporal(self) -> bool:
        return self not in (Kind.NUMBER, Kind.CATEGORY, Kind.TEXT)


class KeyKind(StrEnum):
    """How the values of targets, labels or ids become keys."""

    WHOLE = "whole numbers"
    TEXT = "text"
    FLAG = "true or false"
    DECIMAL = "decimal numbers"  # Each is a class, named by its shortest spelling.
    PROBABILITY = "probabilities"  # Cut at 0.5.
    BANDS = "bands"  # Cut at the thresholds.


class Column(Struct, frozen=True, omit_defaults=True):
    """A feature of a table, or a column of metadata, over all the cases."""

    name: str
    kind: Kind = Kind.NUMBER
    weight: float = 1.0
    literal: bool = False  # Categories that differ only in capitals are still two.
    low: float = 0.0
    high: float = 0.0
    categories: tuple[str, ...] = ()  # a category's code is its position here
    missing: int = 0  # how many cases lack a value
    laid_out: tuple[float, float] | None = (
        None  # the range that partitions are scaled by, if another
    )

    @property
    def is_category(self) -> bool:
        return self.kind is Kind.CATEGORY

    @property
    def is_ordered(self) -> bool:
        return self.kind not in (Kind.CATEGORY, Kind.TEXT)

    @property
    def layout_range(self) -> tuple[float, float]:
        return self.laid_out or (self.low, self.high)

    def category_key(self, spelling: str) -> str:
        return spelling if self.literal else spelling.casefold()


class BatchColumn(Struct, frozen=True, omit_defaults=True):
    """A feature as one batch or shard has it. Its codes hold whatever the other shards bring."""

    name: str
    low: float = 0.0
    high: float = 0.0
    categories: tuple[str, ...] | None = None  # each spelling; a value is a position here
    counts: tuple[int, ...] = ()  # of each spelling
    missing: int = 0


class VectorColumn(Struct, frozen=True):
    """A column of lists, which alone is the features."""

    name: str
    shape: tuple[int, ...]
    dtype: str


class FrameColumn(Struct, frozen=True, omit_defaults=True):
    """A column of the data frame that a classifier is given."""

    name: str
    dtype: str  # as pandas names it; "object" for text
    is_category: bool = False


class Vocabulary(Struct, frozen=True, omit_defaults=True):
    """The classes of a version's cases."""

    kind: KeyKind
    width: int = 0  # of the one-hot rows or scores that they came from, if any
    names: tuple[bool | int | str, ...] = ()  # sorted; format 1 recorded none
    counts: tuple[int, ...] = ()
    # What each class number is called, wherever a user gives or sees a class. Shards hold numbers.
    class_names: tuple[bool | int | str, ...] = ()

    @property
    def look_like_amounts(self) -> bool:
        """Many numbers, of which the typical one has a case or two, as prices would."""
        if self.kind not in (KeyKind.WHOLE, KeyKind.DECIMAL) or len(self.names) <= _FEW_CLASSES:
            return False
        return not self.width and 2 * sum(count <= 2 for count in self.counts) > len(self.counts)


class Schema(Struct, frozen=True, omit_defaults=True):
    """What the cases' values mean. Queries are read by the same."""

    columns: tuple[Column, ...] = ()  # the features of a table
    vectors: VectorColumn | None = None
    text: str | None = None  # the column that alone is a text model's input
    classifier_columns: tuple[FrameColumn, ...] = ()
    metadata: tuple[Column, ...] = ()
    roles: dict[str, KeyKind] = {}
    thresholds: tuple[float, ...] = ()
    decimal_commas: bool = False  # found in the cases, and not given as an option
    scaled: bool = False
    minus_one_unlabelled: bool = False
    partly_labelled: bool = False  # of a model's cases, whose labels then cannot be the classes
    repeated_ids: int = 0  # cases that have the id of an earlier one
    classes: Vocabulary | None = None
    left_out: dict[str, str] = {}  # columns, and why
    notes: tuple[str, ...] = ()  # what was decided that a user might not expect
    # Format 1's partitions hold a table's numbers already scaled, so its queries must be too.
    prescaled: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The columns that a case's input is made of, unless that is a column of lists."""
        return self.names if self.text is None else (self.text,)

    @property
    def classifier_names(self) -> tuple[str, ...] | None:
        return tuple(column.name for column in self.classifier_columns) or None

    @property
    def classifier_features(self) -> dict[int, str]:
        """The classifier's name for each feature that it takes, by the feature's position."""

        def loosely(name: str) -> str:  # LightGBM spells a blank as an underscore.
            return name.strip().casefold().replace(" ", "_")

        taken = self.classifier_names or ()
        others = {loosely(name): name for name in taken if name not in self.names}
        found = [name if name in taken else others.get(loosely(name)) for name in self.names]
        return {position: name for position, name in enumerate(found) if name is not None}

    @property
    def categorical(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.is_category)

    @property
    def search_order(self) -> list[Column]:
        """The numbers, dates and times, and then the categories."""
        return sorted(self.columns, key=lambda column: column.is_category)

    def encodes_like(self, other: "Schema") -> bool:
        """Whether a shard that was encoded by the one schema is right for the other."""

        def rules(schema: Schema) -> tuple[object, ...]:
            kinds = [(c.name, c.kind) for c in (*schema.columns, *schema.metadata)]
            inputs = kinds, schema.vectors, schema.text, schema.classifier_columns
            roles = schema.roles, schema.partly_labelled
            return inputs, roles, schema.thresholds, schema.decimal_commas

        return rules(self) == rules(other)
