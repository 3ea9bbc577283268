"""How a source is read and what its columns hold: records that sources make and stores keep."""

from collections.abc import Collection

from msgspec import Struct, field

from kleor_dist.errors import InvalidInput

ROLES = ("targets", "labels", "ids")


class Reading(Struct, frozen=True, omit_defaults=True):
    """How to read cases or queries."""

    # The column of each role. One that is named after its role may be absent.
    roles: dict[str, str] = field(default_factory=lambda: {role: role for role in ROLES})
    features: tuple[str, ...] = ()  # by default, all the columns that have no role
    categorical: tuple[str, ...] = ()
    image_shape: tuple[int, ...] | None = None  # 0 for a length that the first image decides
    skip_errors: bool = False
    for_model: bool = False  # which takes true and false as 1 and 0
    indexed_roles: dict[str, str] | None = None  # for queries: the names that the cases used

    @property
    def of_queries(self) -> bool:
        return self.indexed_roles is not None

    def find_roles(self, names: Collection[str], holder: str) -> dict[str, str]:
        """The column of each role, among those that `holder` has."""
        found = {}
        for role, name in self.roles.items():
            if name != role:
                require_columns([name], names, holder)
            usual = [each for each in names if role in (each.lower(), f"{each.lower()}s")]
            if role == "targets":  # A column called "target" is most often the ground truth.
                usual = [role]
            choices = [name] if name != role else [(self.indexed_roles or {}).get(role), *usual]
            if present := [each for each in choices if each and each in names]:
                found[role] = present[0]
        return found

    def has_role(self, name: str) -> bool:
        """Such a column is no feature, even where the role's values are given apart."""
        named = name in (*self.roles.values(), *(self.indexed_roles or {}).values())
        return named or name.lower() in ROLES or f"{name.lower()}s" in ROLES


def require_columns(wanted: Collection[str], names: Collection[str], holder: str) -> None:
    if missing := [name for name in wanted if name not in names]:
        listed = ", ".join(map(repr, list(names)[:20])) + ", ..." * (len(names) > 20)
        raise InvalidInput(f"{holder} has no column named {missing[0]!r}; it has {listed}.")


class Column(Struct, frozen=True, omit_defaults=True):
    """A feature of a table: numbers within a range, or positions in a list of categories."""

    name: str
    low: float = 0.0
    high: float = 0.0
    categories: tuple[str, ...] | None = None


class TableSchema(Struct, frozen=True):
    """The columns of all the shards of a version."""

    columns: tuple[Column, ...]
    scaled: bool

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def categorical(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.categories is not None)
