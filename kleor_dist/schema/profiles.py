"""What a file holds, as counts that add up alike however a table is split.

A manifest keeps each file's profile, so a build settles the schema without reading the files that
have not changed. A profile holds none of the values.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec import Struct

from kleor_dist.schema import distinct
from kleor_dist.schema.batches import Raw, RawBatch
from kleor_dist.schema.forms import ABSENT, NUMBERS, Form
from kleor_dist.schema.keys import Trait, traits_of
from kleor_dist.schema.reading import Reading, find_name

_KEY_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|key|ssn|phone)|index|row[ _]?number)|.*[a-z\d](Id|ID|Key)"
)


class ColumnProfile(Struct, frozen=True, omit_defaults=True):
    forms: dict[str, int] = {}  # how many values have each `Form`, by its name
    # Text can be a key, and so can whole numbers under a name such as customer_id.
    possible_keys: int = 0
    distinct_keys: bytes = b""  # a counter of those
    # In a file with semicolons, 3.750 may be thousands, unless a number such as 3.75 shows not.
    has_unsure_points: bool = False
    has_decimal_points: bool = False
    declared_category: bool = False
    vector_shape: tuple[int, ...] = ()
    vector_dtype: str = ""

    def count(self, *forms: Form) -> int:
        return sum(self.forms.get(form.name, 0) for form in forms)

    @property
    def present(self) -> int:
        return sum(self.forms.values()) - self.count(*ABSENT)


class Profile(Struct, frozen=True, omit_defaults=True):
    roles: dict[str, tuple[Trait, ...]] = {}
    role_columns: dict[str, str] = {}
    columns: dict[str, ColumnProfile] = {}
    left_out: dict[str, str] = {}  # the columns that were not looked at, and why
    notes: tuple[str, ...] = ()


def profile_of(raw: RawBatch, reading: Reading) -> Profile:
    roles = {
        role: traits_of(role, values, reading, raw.role_columns.get(role, role), typed=raw.typed)
        for role, values in raw.roles.items()
    }
    columns = {
        name: _column_profile(name, values, reading, raw.delimiter)
        for name, values in raw.columns.items()
    }
    named = {role: name for role, name in raw.role_columns.items() if name != role}
    return Profile(roles, named, columns)


def merge(profiles: Iterable[Profile]) -> Profile:
    """Columns keep the order and the spelling in which they first come."""
    traits: dict[str, set[Trait]] = {}
    columns: dict[str, list[ColumnProfile]] = {}
    role_columns: dict[str, str] = {}
    left_out: dict[str, str] = {}
    notes: dict[str, None] = {}
    for profile in profiles:
        for role, found in profile.roles.items():
            traits.setdefault(role, set()).update(found)
        for name, column in profile.columns.items():
            columns.setdefault(_known_as(name, profile.columns, columns), []).append(column)
        role_columns = profile.role_columns | role_columns
        left_out |= profile.left_out
        notes |= dict.fromkeys(profile.notes)
    return Profile(
        roles={role: tuple(sorted(found)) for role, found in traits.items()},
        role_columns=role_columns,
        columns={name: _merged(parts) for name, parts in columns.items()},
        left_out=left_out,
        notes=tuple(notes),
    )


def _known_as(name: str, own: Mapping[str, object], known: Mapping[str, object]) -> str:
    """Age in one file is age in another, unless a file has both."""
    match = name if name in known else find_name(name, known)
    return name if match is None or match in own else match


def _merged(parts: list[ColumnProfile]) -> ColumnProfile:
    if len(parts) == 1:
        return parts[0]
    forms: Counter[str] = Counter()
    for part in parts:
        forms.update(part.forms)
    vectors = [part for part in parts if part.vector_shape]
    return ColumnProfile(
        forms=dict(sorted(forms.items())),
        possible_keys=sum(part.possible_keys for part in parts),
        distinct_keys=distinct.merged(part.distinct_keys for part in parts),
        has_unsure_points=any(part.has_unsure_points for part in parts),
        has_decimal_points=any(part.has_decimal_points for part in parts),
        declared_category=any(part.declared_category for part in parts),
        vector_shape=vectors[0].vector_shape if vectors else (),
        vector_dtype=vectors[0].vector_dtype if vectors else "",
    )


def _column_profile(name: str, raw: Raw, reading: Reading, delimiter: str) -> ColumnProfile:
    import pyarrow as pa

    from kleor_dist.schema import values as read
    from kleor_dist.schema.parsing import POINTS_AS_THOUSANDS, Spelling, parse

    declared = read.to_arrow(raw)
    values = read.plain(declared)
    if shape := read.vector_shape(values, named=bool(reading.features)):
        dtype = read.as_vectors(values.drop_null()[:1], shape)[0].dtype.name
        return ColumnProfile(
            {Form.VECTOR.name: len(values)}, vector_shape=shape, vector_dtype=dtype
        )
    parsed = parse(values, Spelling.of(name, reading))
    counts = np.bincount(parsed.forms, minlength=len(Form)).tolist()

    texts = ~parsed.having(*ABSENT, *NUMBERS, Form.NESTED)
    keys = read.distinct(values.filter(texts))[0].to_pylist()[:-1] if texts.any() else []
    if _KEY_NAME.fullmatch(name):
        whole = parsed.having(*NUMBERS) & (parsed.numbers == np.floor(parsed.numbers))
        keys.extend(map(repr, np.unique(parsed.numbers[whole]).tolist()))
        texts |= whole
    unsure = pointed = np.zeros(1, bool)
    if delimiter == ";":
        unsure = read.matching(values, POINTS_AS_THOUSANDS)
        pointed = parsed.having(Form.NUMBER) & read.matching(values, r".*\..*")
    return ColumnProfile(
        forms=dict(sorted((form.name, counts[form]) for form in Form if counts[form])),
        possible_keys=int(np.count_nonzero(texts)),
        distinct_keys=distinct.counter_of(map(str.casefold, keys)),
        has_unsure_points=bool(unsure.any()),
        has_decimal_points=bool((pointed & ~unsure).any()),
        declared_category=pa.types.is_dictionary(declared.type),
    )
