"""The options that a store keeps from one build to the next."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from kleor_dist.build.options import BuildOptions
from kleor_dist.errors import InvalidInput
from kleor_dist.models.given import has_own_transform
from kleor_dist.options import EVERY_COLUMN, checked, options_of
from kleor_dist.schema.given import is_npy_path
from kleor_dist.schema.reading import ROLES
from kleor_dist.store.fs import absolute
from kleor_dist.store.manifest import (
    CLASSIFIER_NOT_KEPT,
    FUNCTION_NOT_KEPT,
    VALUES_NOT_KEPT,
    Contents,
)

_NOT_KEPT = VALUES_NOT_KEPT, FUNCTION_NOT_KEPT, CLASSIFIER_NOT_KEPT
RESET = "pass reset=True (--reset) to start from the defaults"


def inherited(given: Mapping[str, Any], base: Contents | None) -> dict[str, Any]:
    """The last build's settings, for the options that were not given."""
    if base is None or given.get("reset"):
        return {}
    kept = {name: value for name, value in base.settings.items() if name not in given}
    for name in _outdated_by(given):
        kept.pop(name, None)
    column = given.get("targets")
    if isinstance(column, str) and column != base.settings.get("targets", "targets"):
        kept.pop("thresholds", None)  # They were for other values.
    for name, value in kept.items():
        if value in _NOT_KEPT:
            raise not_kept(name, _shown(value))
    return kept


def _outdated_by(given: Mapping[str, Any]) -> tuple[str, ...]:
    """Settings that were for a model, and make no sense with what has taken its place."""
    projection = given.get("projection", ...)
    if projection is None:
        return "preprocess", "resize", *["output"] * ("classifier" not in given)
    return ("preprocess", "resize") if has_own_transform(projection) else ()


def not_kept(name: str, what: str) -> InvalidInput:
    return InvalidInput(
        f"The last build was given {what} as {name}, which no store holds. Give {name} again, "
        f"or {name}=None for none; or {RESET}."
    )


def as_settings(options: BuildOptions) -> dict[str, Any]:
    """The projection has a record of its own."""
    defaults, settings = checked(BuildOptions, {}), dict[str, Any]()
    for name, value in dict[str, Any](options).items():
        if name == "projection" or not options_of(BuildOptions)[name].kept:
            continue
        if name in ROLES and is_npy_path(value):
            settings[name] = absolute(value)
        elif name in ROLES and not isinstance(value, str | None | os.PathLike):
            settings[name] = VALUES_NOT_KEPT
        elif name == "classifier" and value is not None:
            settings[name] = CLASSIFIER_NOT_KEPT
        elif callable(value):
            settings[name] = FUNCTION_NOT_KEPT
        elif value != defaults[name] and not (name in ROLES and value in ("", name)):
            settings[name] = msgspec.json.decode(msgspec.json.encode(value))
    return settings


def changes(old: Contents, new: Contents, *, is_retrained: bool) -> tuple[str, ...]:
    """A line for each setting that differs."""
    lines = []
    for name, option in options_of(BuildOptions).items():
        before, after = (each.settings.get(name, option.default) for each in (old, new))
        if name == "projection":
            before, after = (each.projection and each.projection.description for each in (old, new))
            models = {each.projection and each.projection.model for each in (old, new)}
            if before == after and len(models) > 1 and old.settings == new.settings:
                after = f"{after}, with other weights or layers"
        if name == "classifier" and old.classifier and new.classifier:
            before, after = old.classifier.description, new.classifier.description
            after += ", retrained" * (before == after and is_retrained)
        if before != after:
            lines.append(f"{name}: from {_shown(before)} to {_shown(after)}")
    return tuple(lines)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        if value in _NOT_KEPT:
            return str(*value.values())
        return " ".join(f"{k}=" * (k != EVERY_COLUMN) + _shown(v) for k, v in value.items())
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "none" if value is None else str(value)
