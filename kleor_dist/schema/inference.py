"""Settling each column's role and kind, from the profiles of all the files."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_WIDTH
from kleor_dist.schema import distinct, keys
from kleor_dist.schema.forms import NUMBERS, READABLE, Form
from kleor_dist.schema.keys import Trait
from kleor_dist.schema.profiles import ColumnProfile, Profile
from kleor_dist.schema.reading import Reading, find_name
from kleor_dist.schema.records import (
    UNTYPED_TEXT,
    Column,
    FrameColumn,
    KeyKind,
    Kind,
    Schema,
    VectorColumn,
    Vocabulary,
)

_LEAST_CODES = 0.05  # of a column's values. Fewer among numbers are more likely slips of the hand.
_FEW_CATEGORIES = 10  # A small table may well have each of so many just once.
_PROSE, _KEYS = "prose", "mostly distinct values, like keys"
_DATES = Form.DATE, Form.DATETIME, Form.INSTANT, Form.LOCAL_DATE


def infer_schema(profile: Profile, reading: Reading, thresholds: Sequence[float] = ()) -> Schema:
    """All but the ranges, categories and classes, which `ranges.py` adds from the stored shards."""
    candidates = {name: c for name, c in profile.columns.items() if name not in reading.metadata}
    text = _text_column(candidates, reading) if reading.for_text and candidates else None
    vectors = None if text else _vectors(candidates, reading)
    if alone := text or (vectors and vectors.name):
        others = f"the features are {'from the text' if text else 'the lists'} in {alone!r}"
        left_out = {name: others for name in candidates if name != alone}
    else:
        reasons = {name: _why_unfit(name, column, reading) for name, column in candidates.items()}
        left_out = {name: reason for name, reason in reasons.items() if reason}
    kept = {name: c for name, c in candidates.items() if name not in left_out and not alone}
    columns = tuple(_feature(name, column, reading) for name, column in kept.items())
    left_out = profile.left_out | left_out
    if (candidates or left_out) and not alone:
        _require_features(columns, left_out)

    metadata = [
        (name, profile.columns[name]) for name in reading.metadata if name in profile.columns
    ]
    schema = Schema(
        columns=columns,
        vectors=vectors,
        text=text,
        metadata=tuple(Column(name, _metadata_kind(name, c, reading)) for name, c in metadata),
        roles=role_kinds(profile, reading, thresholds),
        thresholds=tuple(thresholds),
        decimal_commas=not reading.decimal and may_have_decimal_commas(columns, profile),
        left_out=left_out,
        partly_labelled=reading.for_model and Trait.MISSING in profile.roles.get("labels", ()),
    )
    return replace(schema, notes=(*profile.notes, *_notes(schema, profile)))


def role_kinds(
    profile: Profile, reading: Reading, thresholds: Sequence[float] = ()
) -> dict[str, KeyKind]:
    kinds = {}
    for role, traits in profile.roles.items():
        if Trait.UNREAD in traits and Trait.DECLARED_TEXT in traits:
            raise InvalidInput(f"All files must have the same kind of {role}: text or numbers.")
        literal = _is_named(profile.role_columns.get(role, role), reading.categorical)
        kinds[role] = KeyKind.TEXT if literal else keys.kind_of(traits)
    if thresholds:
        if "targets" in kinds:
            kinds["targets"] = KeyKind.BANDS
        elif not reading.for_model and reading.for_classifier is None:
            raise InvalidInput("thresholds cut targets or a model's output into classes; give one.")
    return kinds


def classifier_columns(profile: Profile, reading: Reading) -> tuple[FrameColumn, ...]:
    def dtype(column: ColumnProfile) -> str:
        if column.frame_dtype != UNTYPED_TEXT:
            return column.frame_dtype or "float64"
        # Numbers among which pandas sees words, such as ? or 1,5: no model was trained on those.
        return "float64" if _kind(column, long_numbers=False) is Kind.NUMBER else "object"

    found = profile.for_classifier
    names = [name for name in reading.for_classifier or found if name in found]
    return tuple(FrameColumn(n, dtype(found[n]), found[n].declared_category) for n in names)


def minus_one_is_unlabelled(profile: Profile, classes: Collection[object]) -> bool:
    """As in scikit-learn; but not if it is a class, or the labels are just -1 and 1."""
    traits = set(profile.roles.get("labels", ()))
    numbered = keys.kind_of(traits) is KeyKind.WHOLE and Trait.BELOW_MINUS_ONE not in traits
    signs = not traits & {Trait.ZERO, Trait.ABOVE_ONE}
    return numbered and Trait.MINUS_ONE in traits and not signs and -1 not in classes


def require_distinct_classes(classes: Vocabulary, profile: Profile, reading: Reading) -> None:
    """In a table's column, Yes and yes may be one class typed twice, or two as are A and a."""
    column = profile.role_columns.get("targets", "targets")
    if "targets" not in reading.roles or _is_named(column, reading.categorical):
        return
    spellings: dict[str, str] = {}
    for name in map(str, classes.names):
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise InvalidInput(
                f"The classes {other!r} and {name!r} differ only in capitals. Spell them alike; "
                f"or if they are two, name {column!r} in categorical (--categorical)."
            )


def require_same_columns(files: Mapping[str, Profile], schema: Schema) -> None:
    for name in [*schema.input_names, *([schema.vectors.name] if schema.vectors else [])]:
        has = {
            find_name(name, profile.columns) is not None: file for file, profile in files.items()
        }
        if False in has:
            raise InvalidInput(
                f"{has[True]} has a column {name!r} that {has[False]} lacks; name those that all "
                "files share in features (--features)."
            )


def _is_named(name: str, names: Collection[str]) -> bool:
    return find_name(name, names) is not None


def _text_column(columns: Mapping[str, ColumnProfile], reading: Reading) -> str:
    prose = [
        name for name, column in columns.items() if 2 * column.count(Form.PROSE) > column.present
    ]
    words = [name for name, c in columns.items() if _kind(c, long_numbers=False) is Kind.CATEGORY]
    choices = list(columns) if reading.features or len(columns) == 1 else prose or words
    if len(choices) != 1:
        raise InvalidInput(
            "The model takes one column of text; name it in features (--features). The table has "
            f"{', '.join(map(repr, list(choices or columns)[:10]))}."
        )
    if columns[choices[0]].count(Form.NESTED):
        raise InvalidInput(
            f"The column {choices[0]!r} holds records, bytes or lists, and not text."
        )
    return choices[0]


def _vectors(columns: Mapping[str, ColumnProfile], reading: Reading) -> VectorColumn | None:
    lists = [name for name, column in columns.items() if column.vector_shape]
    if len(lists) > 1 or (lists and len(reading.features) > 1):
        raise InvalidInput(
            f"The table has lists in {', '.join(map(repr, lists))}; name one such column, or only "
            "other columns, in features (--features)."
        )
    if not lists:
        return None
    return VectorColumn(lists[0], columns[lists[0]].vector_shape, columns[lists[0]].vector_dtype)


def _why_unfit(name: str, column: ColumnProfile, reading: Reading) -> str:
    """Why a column is no feature; "" if it is one."""
    named = bool(reading.features) or _is_named(name, reading.categorical)
    if column.count(Form.NESTED):
        if named:
            raise InvalidInput(f"The column {name!r} holds records, bytes or uneven lists.")
        return "records, bytes or uneven lists"
    if named or reading.of_queries or column.declared_category:
        return ""
    if not column.present:
        return "no values"
    kind = _kind(column, long_numbers=False)
    if 2 * column.count(Form.EMAIL) > column.present:
        return "e-mail addresses"
    different = distinct.estimate(column.distinct_keys)
    if 2 * different <= column.possible_keys or kind.is_temporal:
        return ""
    if 2 * column.count(Form.PROSE) > column.present:
        return _PROSE
    all_whole = column.possible_keys == column.present and column.count(*NUMBERS) == column.present
    is_key = different > _FEW_CATEGORIES and (kind is Kind.CATEGORY or all_whole)
    return _KEYS if is_key else ""


def _kind(column: ColumnProfile, *, long_numbers: bool) -> Kind:
    """By what most values are. The rest are then refused one by one, each with its line."""
    codes = column.count(Form.CODE, *[Form.LONG] * (not long_numbers))
    if codes and codes >= _LEAST_CODES * column.present:
        return Kind.CATEGORY
    if 2 * column.count(*NUMBERS, Form.UNSURE, Form.ADORNED, Form.LONG) >= column.present:
        return Kind.NUMBER
    if 2 * column.count(*_DATES) >= column.present:
        if 2 * column.count(Form.INSTANT) > column.count(*_DATES):
            return Kind.INSTANT
        return Kind.DATETIME if column.count(Form.DATETIME) else Kind.DATE
    if 2 * column.count(Form.TIME, Form.DURATION) >= column.present:
        if column.count(Form.DURATION) and column.count(Form.WORD):  # 30 days, 1 year
            return Kind.CATEGORY
        return Kind.DURATION if column.count(Form.DURATION) else Kind.TIME
    return Kind.CATEGORY


def _feature(name: str, column: ColumnProfile, reading: Reading) -> Column:
    if name in reading.text_features:
        return Column(name, Kind.TEXT)
    literal = _is_named(name, reading.categorical)
    kind = _kind(column, long_numbers=bool(reading.features))
    if literal or column.declared_category:
        kind = Kind.CATEGORY
    # Queries come here only if the cases had no named columns, and so were all numbers.
    if reading.of_queries or (reading.for_model and column.count(Form.FLAG) == column.present):
        kind = Kind.NUMBER
    if reading.for_model and kind is not Kind.NUMBER:
        raise InvalidInput(
            f"Column {name!r} holds {'dates or times' if kind.is_temporal else 'categories'}, but "
            "a model takes numbers; name its inputs in features (--features)."
        )
    return Column(name, kind, literal=literal)


def _metadata_kind(name: str, column: ColumnProfile, reading: Reading) -> Kind:
    """Metadata decides no distance, so it is text wherever any value fits no other kind."""
    if column.count(Form.NESTED, Form.VECTOR):
        raise InvalidInput(f"The metadata {name!r} must be numbers, dates or text, and not lists.")
    kind = _kind(column, long_numbers=False)
    fits = column.count(*READABLE.get(kind, ())) == column.present
    return kind if fits and not _is_named(name, reading.categorical) else Kind.TEXT


def may_have_decimal_commas(columns: Sequence[Column], profile: Profile) -> bool:
    """If so, a comma in a number is read as one, and a number such as 3.750 is refused."""
    names = (find_name(c.name, profile.columns) for c in columns if c.kind is Kind.NUMBER)
    numeric = [profile.columns[name] for name in names if name is not None]
    if any(column.count(Form.GROUPED) for column in numeric):
        return False
    return any(column.count(Form.DECIMAL_COMMA) for column in numeric) or (
        any(column.has_unsure_points for column in numeric)
        and not any(column.has_decimal_points for column in numeric)
    )


def _require_features(columns: Sequence[Column], left_out: Mapping[str, str]) -> None:
    if len(columns) > MAX_WIDTH:
        raise InvalidInput(f"The table has {len(columns):,} features; the limit is {MAX_WIDTH:,}.")
    if not columns:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:10])
        has_text = {_PROSE, _KEYS} & set(left_out.values())
        advice = " Text needs a text model, such as --model hf:NAME." * bool(has_text)
        raise InvalidInput(
            f"No column is fit to be a feature ({reasons}).{advice} To use a column all the same, "
            "name it in features (--features)."
        )


def _notes(schema: Schema, profile: Profile) -> list[str]:
    notes = ["commas in numbers are decimal marks"] * schema.decimal_commas
    if schema.roles.get("targets") is KeyKind.PROBABILITY:
        notes.append(
            "the targets are probabilities, cut at 0.5; give thresholds (--thresholds) for another "
            "cut, or name them in categorical (--categorical) if they are classes"
        )
    if spelt_out := [name for name in schema.categorical if profile.columns[name].count(Form.NA)]:
        notes.append(
            f"in {', '.join(spelt_out)}, a word such as NA or ? is a category; if it means no "
            "value, name it in missing (--missing)"
        )
    return notes
