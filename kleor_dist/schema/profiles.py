"""What a file holds, as counts that add up alike however a table is split.

A manifest keeps each file's profile, so a build settles the schema without reading the files that
have not changed. A profile holds none of the values.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from kleor_dist.errors import InvalidInput
from kleor_dist.schema import distinct
from kleor_dist.schema.batches import Raw, RawBatch
from kleor_dist.schema.forms import ABSENT, NUMBERS, Form
from kleor_dist.schema.keys import Trait, traits_of
from kleor_dist.schema.reading import Reading, find_name

if TYPE_CHECKING:
    from kleor_dist.schema.parsing import Parsed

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
    frame_dtype: str = ""  # only for a classifier; see `classifier_frames.py`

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
    for_classifier: dict[str, ColumnProfile] = {}
    class_names: dict[str, tuple[str, ...]] = {}  # that the file declares for a role, in order


def profile_of(raw: RawBatch, reading: Reading) -> Profile:
    roles = {
        role: traits_of(role, values, reading, raw.role_columns.get(role, role), typed=raw.typed)
        for role, values in raw.roles.items()
    }
    columns = _column_profiles(raw.columns, reading, raw.delimiter)
    named = {role: name for role, name in raw.role_columns.items() if name != role}
    for_classifier = {}
    for name, values in raw.for_classifier.items():
        from kleor_dist.schema.classifier_frames import dtype_of

        own = columns.get(name) or _column_profiles({name: values}, reading, raw.delimiter)[name]
        for_classifier[name] = replace(own, frame_dtype=dtype_of(values, typed=raw.typed))
    declared = {role: tuple(names) for role, names in raw.class_names.items()}
    return Profile(roles, named, columns, for_classifier=for_classifier, class_names=declared)


def merge(profiles: Iterable[Profile]) -> Profile:
    """Columns keep the order and the spelling in which they first come."""
    traits: dict[str, set[Trait]] = {}
    columns: dict[str, list[ColumnProfile]] = {}
    for_classifier: dict[str, list[ColumnProfile]] = {}
    class_names: dict[str, tuple[str, ...]] = {}
    role_columns: dict[str, str] = {}
    left_out: dict[str, str] = {}
    notes: dict[str, None] = {}
    for profile in profiles:
        for role, found in profile.roles.items():
            traits.setdefault(role, set()).update(found)
        for name, column in profile.columns.items():
            columns.setdefault(_known_as(name, profile.columns, columns), []).append(column)
        for name, column in profile.for_classifier.items():
            known = _known_as(name, profile.for_classifier, for_classifier)
            for_classifier.setdefault(known, []).append(column)
        for role, names in profile.class_names.items():
            if class_names.setdefault(role, names) != names:
                raise InvalidInput(f"The files declare different class names for the {role}.")
        role_columns = profile.role_columns | role_columns
        left_out |= profile.left_out
        notes |= dict.fromkeys(profile.notes)
    return Profile(
        roles={role: tuple(sorted(found)) for role, found in traits.items()},
        role_columns=role_columns,
        columns={name: _merged(parts) for name, parts in columns.items()},
        left_out=left_out,
        notes=tuple(notes),
        for_classifier={name: _merged(parts) for name, parts in for_classifier.items()},
        class_names=class_names,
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
        frame_dtype=max((part.frame_dtype for part in parts), key=_breadth),
    )


def _breadth(dtype: str) -> tuple[int, str]:
    """Of two types that one column has in two files, the broader is that of all."""
    kinds = ("", "bool", "uint", "int", "float")
    return max(n for n, kind in enumerate(kinds) if dtype.startswith(kind)) or 5 * bool(
        dtype
    ), dtype


def _column_profiles(
    columns: Mapping[str, Raw], reading: Reading, delimiter: str
) -> dict[str, ColumnProfile]:
    if not columns:
        return {}
    from kleor_dist.schema.parsing import Parsed, Spelling, parse_columns
    from kleor_dist.schema.values import to_arrow

    declared = list(map(to_arrow, columns.values()))
    parsed = parse_columns(declared, [Spelling.of(name, reading) for name in columns])
    return {
        name: _column_profile(name, values, Parsed(*own), reading, delimiter)
        for name, values, *own in zip(columns, declared, *parsed, strict=True)
    }


def _column_profile(
    name: str, declared: Any, parsed: "Parsed", reading: Reading, delimiter: str
) -> ColumnProfile:
    import pyarrow as pa

    from kleor_dist.schema import values as read
    from kleor_dist.schema.parsing import POINTS_AS_THOUSANDS

    is_category, is_key = pa.types.is_dictionary(declared.type), _KEY_NAME.fullmatch(name)
    if len(declared) and (parsed.forms == Form.NUMBER).all() and not (is_key or delimiter == ";"):
        return ColumnProfile({Form.NUMBER.name: len(declared)}, declared_category=is_category)
    values = read.plain(declared)
    if shape := read.vector_shape(values, named=bool(reading.features)):
        dtype = read.as_vectors(values.drop_null()[:1], shape)[0].dtype.name
        return ColumnProfile(
            {Form.VECTOR.name: len(values)}, vector_shape=shape, vector_dtype=dtype
        )
    counts = np.bincount(parsed.forms, minlength=len(Form)).tolist()

    texts = ~parsed.having(*ABSENT, *NUMBERS, Form.NESTED)
    keys = read.distinct(values.filter(texts))[0].to_pylist()[:-1] if texts.any() else []
    if is_key:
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
        declared_category=is_category,
    )
