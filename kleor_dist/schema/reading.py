"""What the user said about a source: which column is what, and how its files are written."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from kleor_dist.errors import InvalidInput, NoSuchColumn
from kleor_dist.options import EVERY_COLUMN

ROLES = ("targets", "labels", "ids")


class Choice(NamedTuple):
    """What to read of one file. Each dict leads to the file's own name for a column."""

    roles: dict[str, str]
    columns: dict[str, str]  # features, possible features and metadata, by the name asked for
    left_out: dict[str, str]  # leads to the reason instead
    notes: list[str]
    for_classifier: dict[str, str]


class Reading(Struct, frozen=True, omit_defaults=True):
    """How to read cases or queries."""

    # The column of each role. One that is named after its role may be absent.
    roles: dict[str, str] = field(default_factory=lambda: {role: role for role in ROLES})
    features: tuple[str, ...] = ()  # by default, the columns that have no role and are fit
    categorical: tuple[str, ...] = ()
    metadata: tuple[str, ...] = ()
    image_shape: tuple[int, ...] | None = None  # 0 for a length that the first image decides
    resize: str | None = None  # the recipe for images; see `Picture`
    model_decodes: bool = False  # Images then reach the model as `Picture`s, and not as pixels.
    skip_errors: bool = False
    for_model: bool = False  # which takes only numbers, and true and false as 1 and 0
    for_text: bool = False  # The model takes one column, of text.
    text_features: tuple[str, ...] = ()  # the columns that a model of several inputs takes as text
    for_classifier: tuple[str, ...] | None = None  # its columns; if empty, all that have no role
    indexed_roles: dict[str, str] | None = None  # for queries: the names that the cases used
    decimal_is_inherited: bool = False  # for queries: it was given for the cases
    # As in `FileOptions`.
    format: str | None = None
    header: tuple[str, ...] | bool | None = None
    encoding: str | None = None
    missing: dict[str, tuple[str, ...]] | None = None
    decimal: str | None = None
    date_format: dict[str, str] | None = None

    @property
    def of_queries(self) -> bool:
        return self.indexed_roles is not None

    @property
    def named_columns(self) -> list[str]:
        """Those that the user named, and which so have to be there."""
        roles = [name for role, name in self.roles.items() if name != role]
        optional = () if self.of_queries else self.metadata
        return [*roles, *self.features, *self.categorical, *optional]

    def missing_codes(self, column: str, *, shared: bool = True) -> tuple[str, ...]:
        """The codes given for this column, and with `shared`, those given for every column."""
        wanted = [column.casefold(), *[EVERY_COLUMN] * shared]
        named = (self.missing or {}).items()
        return tuple(code for name, codes in named if name.casefold() in wanted for code in codes)

    def date_format_of(self, column: str) -> str | None:
        formats = self.date_format or {}
        return formats.get(find_name(column, formats) or EVERY_COLUMN)

    def wants_field(self, name: str) -> bool:
        """Of the fields beside an image."""
        return self._has_role(name) or find_name(name, self.metadata) is not None

    def choose(
        self, names: Sequence[str], holder: str, *, table: bool, row_names: Collection[str] = ()
    ) -> Choice:
        """Only in a `table` are columns features. `row_names` hold a saved index."""
        present = dict.fromkeys(names)
        asked = [name for name in self.named_columns if table or name not in self.features]
        if table and not self.of_queries:
            by_column = [*(self.missing or ()), *(self.date_format or ())]
            asked += [name for name in by_column if name != EVERY_COLUMN]
        found = {name: require_name(name, present, holder) for name in asked}
        notes = [f"{name!r} is the column {own!r}" for name, own in found.items() if name != own]

        features = {name: found[name] for name in self.features if table}
        roles = self._find_roles(present, taken=set(features.values()))
        metadata = {n: own for n in self.metadata if (own := find_name(n, present)) is not None}
        if both := [name for name, own in metadata.items() if own in features.values()]:
            raise InvalidInput(f"{both[0]!r} cannot be both a feature and metadata.")
        left_out, used = {}, {*roles.values(), *metadata.values(), *features.values()}
        for name in (name for name in present if table and name not in used):
            if self.features:
                left_out[name] = "not in features"
            elif name in row_names:
                left_out[name] = "a saved index"
            elif self._has_role(name):
                left_out[name] = "named like an id, a label or a target"
            else:
                features[name] = name
        _require_distinct(names, {*used, *features.values()}, holder)
        for_classifier = self._classifier_columns(present, row_names) if table else {}
        return Choice(roles, features | metadata, left_out, notes, for_classifier)

    def _classifier_columns(
        self, names: Collection[str], row_names: Collection[str]
    ) -> dict[str, str]:
        """It says itself if one is absent, as it may well drop some that it was fitted on."""
        if not self.for_classifier:
            unused = (
                n
                for n in names
                if n not in row_names and (n in self.features or not self._has_role(n))
            )
            return {} if self.for_classifier is None else {name: name for name in unused}
        joined = {name.replace(" ", "_"): name for name in names}  # as LightGBM spells them
        found = {
            name: find_name(name.strip(), names) or joined.get(name) for name in self.for_classifier
        }
        return {name: own for name, own in found.items() if own is not None}

    def _find_roles(self, names: Collection[str], taken: Collection[str]) -> dict[str, str]:
        found = {}
        for role, name in self.roles.items():
            if name != role:
                found[role] = require_name(name, names, "")
                if found[role] in taken:
                    raise InvalidInput(
                        f"{name!r} cannot be both a feature and an id, label or target."
                    )
                continue
            # A column called "target" is most often the ground truth, and not a prediction.
            usual = [role] if role == "targets" else [role, role.removesuffix("s")]
            choices = filter(None, [(self.indexed_roles or {}).get(role), *usual])
            for own in (find_name(each, names) for each in choices):
                if own is not None and own not in taken:
                    found.setdefault(role, own)
        return found

    def _has_role(self, name: str) -> bool:
        """Such a column is no feature, even where the role's values are given apart."""
        named = [*self.roles.values(), *(self.indexed_roles or {}).values()]
        folded = name.casefold()
        return folded in map(str.casefold, named) or folded in ROLES or f"{folded}s" in ROLES


def find_name(name: str, names: Collection[str]) -> str | None:
    """The name itself, or else the only one that differs from it just in capitals."""
    if name in names:
        return name
    alike = [each for each in names if each.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def require_name(name: str, names: Collection[str], holder: str) -> str:
    if (found := find_name(name, names)) is None:
        listed = ", ".join(map(repr, list(names)[:20])) + ", ..." * (len(names) > 20)
        raise NoSuchColumn(f"{holder} has no column named {name!r}; it has {listed or 'none'}.")
    return found


def _require_distinct(names: Sequence[str], used: Collection[str], holder: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in used]:
        raise InvalidInput(
            f"{holder} has two columns named {repeated[0]!r}; rename one, or name the others in "
            "features (--features)."
        )
