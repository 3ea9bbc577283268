"""The queries' classes, in the terms of a version's."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.batches import ClassKeys
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.encoding import encode_given
from kleor_dist.schema.forms import WHOLE_NUMBER
from kleor_dist.schema.given import as_role_values, given_batch
from kleor_dist.schema.records import KeyKind, Schema, Vocabulary
from kleor_dist.schema.spellings import category_spelling, class_spelling
from kleor_dist.store.classes import named_classes

_CUT = KeyKind.PROBABILITY, KeyKind.BANDS
_LISTED = 10


def class_kinds(
    classes: Vocabulary | None, own: Mapping[str, KeyKind], thresholds: Sequence[float]
) -> dict[str, KeyKind]:
    """How to read the queries' targets, and the classes to explain them against."""
    if classes is None:  # They are then only shown.
        return dict.fromkeys(("targets", "against"), own.get("targets", KeyKind.TEXT))
    if classes.class_names:
        return {
            "targets": classes.kind if classes.kind in _CUT else KeyKind.TEXT,
            "against": KeyKind.TEXT,
        }
    # Where the classes are 0 and 1, a fraction can only be a probability.
    binary = (
        classes.kind is KeyKind.WHOLE and classes.names in ((0, 1), (0,), (1,)) and not thresholds
    )
    return {
        "targets": KeyKind.PROBABILITY if binary else classes.kind,
        "against": KeyKind.WHOLE if classes.kind in _CUT else classes.kind,
    }


class QueryClasses:
    def __init__(self, classes: Vocabulary | None, thresholds: tuple[float, ...]) -> None:
        self._classes = classes
        self._schema = Schema(roles=class_kinds(classes, {}, thresholds), thresholds=thresholds)

    def given(self, role: str, values: Any, count: int, origin: Origin) -> ClassKeys:
        """Targets that came apart from the queries; or `against`, which may be one for all."""
        one_for_all = role == "against" and np.ndim(values) == 0
        array = as_role_values([values] if one_for_all else values, role)
        if role == "against" and len(array) not in (1, count):
            raise InvalidInput(
                f"against has {len(array):,} classes; give one, or one for each query."
            )
        if role == "targets" and len(array) != count:
            raise InvalidInput(
                f"There are {count:,} queries but {len(array):,} targets; give one for each."
            )
        keys: ClassKeys = encode_given(given_batch({role: array}, origin.name), self._schema)[role]
        return keys if len(keys) == count else keys[np.zeros(count, np.intp)]

    def predicted(self, keys: np.ndarray, origin: Origin) -> ClassKeys:
        """A model's classes. Where the cases' were given, they are read as `against` is."""
        if self._classes and self._classes.class_names:
            return ClassKeys(keys)
        return self.matched(self.given("against", keys, len(keys), origin), "the queries' targets")

    def named(self, keys: np.ndarray) -> np.ndarray:
        return named_classes(self._classes, keys)

    def matched(self, found: ClassKeys, what: str) -> ClassKeys:
        """With each name spelt as the cases spell it, and scores only if the cases had them."""
        if self._classes is None:
            return found
        width, keys = self._classes.width, found.keys
        if found.width and width not in (0, found.width):
            raise InvalidInput(
                f"The queries' targets have {found.width} columns, but the cases' have {width}."
            )
        if keys.dtype.kind == "U" and found.width and self._classes.class_names:
            keys = keys.astype(np.int64)  # Scores go by position.
        elif keys.dtype.kind == "U":
            names, positions = np.unique(keys, return_inverse=True)
            known_as = self._number_of if self._classes.class_names else self._known_as
            keys = np.array([known_as(name, what) for name in names.tolist()])[positions]
        return ClassKeys(keys, width, found.scores if width else None)

    def unknown_names(self, keys: np.ndarray) -> np.ndarray:
        """Which queries have a name that no case has. It is more likely misspelt than new."""
        if keys.dtype.kind != "U" or self._classes is None:
            return np.zeros(len(keys), bool)
        names, positions = np.unique(keys, return_inverse=True)
        unknown = [
            name not in self._names and not self._is_class_number(name) for name in names.tolist()
        ]
        return np.asarray(np.array(unknown, bool)[positions])

    def _number_of(self, name: str, what: str) -> int:
        """A class's number serves too, unless the names are numbers themselves."""
        assert self._classes is not None
        names = self._classes.class_names
        if (number := self._numbers.get(name, self._numbers.get(name.casefold()))) is not None:
            return number
        if name.isdecimal() and int(name) < len(names) and type(names[0]) is not int:
            return int(name)
        listed = ", ".join(map(repr, names[:_LISTED])) + ", ..." * (len(names) > _LISTED)
        raise InvalidInput(f"There is no class {name!r}, as in {what}; the classes are {listed}.")

    @cached_property
    def _numbers(self) -> dict[str, int]:
        names = self._classes.class_names if self._classes else ()
        spelt = {class_spelling(str(name)): number for number, name in enumerate(names)}
        return {name.casefold(): number for name, number in spelt.items()} | spelt

    def _known_as(self, name: str, what: str) -> str:
        if name in self._names:
            return name
        known = self._spellings.get(category_spelling(name))
        # A column of True and False is 1 and 0 in many a file.
        known = known or self._spellings.get({"1": "True", "0": "False"}.get(name, ""))
        if known is None and re.fullmatch(WHOLE_NUMBER, name) and not self._has_numbers:
            raise InvalidInput(f"The cases have class names, not ids; give {what} as names.")
        return known or name

    def _is_class_number(self, name: str) -> bool:
        return self._has_numbers and bool(re.fullmatch(rf"{WHOLE_NUMBER}(\.\d+)?", name))

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(map(str, self._classes.names if self._classes else ()))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {category_spelling(name.strip()): name for name in sorted(self._names)}

    @cached_property
    def _has_numbers(self) -> bool:
        return any(re.fullmatch(rf"{WHOLE_NUMBER}(\.\d+)?", name) for name in self._spellings)
