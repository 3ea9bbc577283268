"""Naming the class numbers, and checking the names against the cases' labels."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from kleor_dist.build.plan import Plan
from kleor_dist.build.request import BuildRequest
from kleor_dist.errors import InvalidInput
from kleor_dist.schema.forms import WHOLE_NUMBER
from kleor_dist.schema.predictions import ModelOutput
from kleor_dist.schema.records import KeyKind, Schema, Vocabulary
from kleor_dist.store.classes import read_labels
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Shard, StoredProjection
from kleor_dist.store.zarr_arrays import read_array

Pairs = Counter[tuple[int, str]]  # how many cases have each class number with each label
_NUMBERED = KeyKind.WHOLE, KeyKind.BANDS, KeyKind.PROBABILITY
_LEAST_CASES, _MOST_CLASS_NUMBER = 3, 9999
_ADVICE = "give class_names (--class-names) in the order of the model's outputs"
_BY_NUMBER = f"so the classes go by number; to name them, {_ADVICE}"


def with_class_names(
    storage: Storage,
    request: BuildRequest,
    plan: Plan,
    projection: StoredProjection | None,
    schema: Schema,
    shards: Sequence[Shard],
) -> Schema:
    """The user's, the model's or the file's; or else the labels, if predictions bear them out."""
    classes, given = schema.classes, request.options["class_names"]
    if classes is None or classes.kind not in _NUMBERED:
        if given and shards:
            raise InvalidInput(
                "class_names give names to classes that are numbered, and these cases' are not; "
                "leave them out."
            )
        return schema
    if given and request.classifier and not schema.thresholds:
        given = _by_class_number(given, request.classifier.estimator.classes)
    output = (
        plan.classifier.record.output
        if plan.classifier
        else (projection and projection.output) or ModelOutput()
    )
    is_predicted = "targets" not in schema.roles and (output.gives_classes or output.can_be_cut)
    count = _class_count(classes, schema, output if is_predicted else ModelOutput())
    own = output.names if is_predicted and len(output.names) == count else ()
    names, notes = given or own or plan.profile.class_names.get("targets", ()), []
    if names:
        _require_enough(names, classes, count)
    has_folders = plan.source.reading.image_shape or "labels" in plan.profile.class_names
    if (
        is_predicted
        and (names or has_folders)
        and shards[0].labels
        and len(shards[0].labels.shape) == 1
    ):
        pairs = _pairs(storage, schema, shards)
        if names:
            notes = [
                f"{each}; if the names are out of order, {_ADVICE}"
                for each in _misnamed(names, pairs)[:1]
            ]
        else:
            names, notes = _from_labels(plan, pairs, count or len(classes.names))
    named = replace(classes, class_names=_distinct(names))
    return replace(schema, classes=named, notes=(*schema.notes, *notes))


def _by_class_number(names: Sequence[Any], own: Sequence[Any]) -> Sequence[Any]:
    """A classifier's classes may start at 1, or have gaps. Its names are in their order."""
    if not own or tuple(own) == tuple(range(len(names))):
        return names
    if len(own) != len(names):
        raise InvalidInput(f"There are {len(own):,} classes, but {len(names):,} class_names.")
    if not 0 <= min(own) <= max(own) <= _MOST_CLASS_NUMBER:
        raise InvalidInput(
            f"class_names need classes from 0 to {_MOST_CLASS_NUMBER}, and the classifier's run "
            f"from {min(own)} to {max(own)}; leave them out, or fit it on the names."
        )
    named = dict(zip(map(int, own), names, strict=True))
    return [named.get(number, f"unused class {number}") for number in range(max(named) + 1)]


def _class_count(classes: Vocabulary, schema: Schema, output: ModelOutput) -> int:
    """How many there can be; 0 if nothing says."""
    if schema.thresholds:
        return len(schema.thresholds) + 1
    return classes.width or 2 * (classes.kind is KeyKind.PROBABILITY or output.width == 1)


def _require_enough(names: Sequence[Any], classes: Vocabulary, count: int) -> None:
    if count and len(names) != count:
        raise InvalidInput(f"There are {count:,} classes, but {len(names):,} class_names.")
    if outside := [n for n in classes.names if n not in range(len(names))]:
        raise InvalidInput(f"There are {len(names):,} class_names, so none for class {outside[0]}.")


def _pairs(storage: Storage, schema: Schema, shards: Sequence[Shard]) -> Pairs:
    pairs, read = Pairs(), partial(read_array, storage)
    for shard in (each for each in shards if each.classes):
        assert shard.classes is not None
        labels = read_labels(read, shard, schema)[shard.eligible]
        keys = read(shard.classes.keys)[shard.eligible][~np.ma.getmaskarray(labels)]
        pairs.update(zip(keys.tolist(), map(str, labels.compressed().tolist()), strict=True))
    return pairs


def _from_labels(plan: Plan, pairs: Pairs, count: int) -> tuple[Sequence[Any], list[str]]:
    """Keras and torchvision sort folders as text, with 10 before 2; others, as numbers."""
    labels = sorted({label for _, label in pairs})
    orders = [plan.profile.class_names.get("labels") or labels]
    if all(re.fullmatch(WHOLE_NUMBER, label) for label in labels):
        orders.append(sorted(labels, key=int))
    if len(orders[0]) != count:
        return (), [
            f"the model has {count:,} classes and the cases {len(orders[0]):,} labels, {_BY_NUMBER}"
        ]
    best = max(orders, key=lambda order: sum(pairs[pair] for pair in enumerate(order)))
    agreeing = sum(pairs[pair] for pair in enumerate(best))
    faults = _misnamed(best, pairs) or ["few predictions agree with the labels"] * (
        agreeing * count <= pairs.total()
    )
    if faults:
        return (), [f"with the labels as class names, {faults[0]}, {_BY_NUMBER}"]
    return best, []


def _misnamed(names: Sequence[Any], pairs: Pairs) -> list[str]:
    """Each class whose cases and those of another class's label are mostly the same."""
    of_class, of_label, spelt = Counter[int](), Counter[str](), list(map(str, names))
    for (number, label), count in pairs.items():
        of_class[number] += count
        of_label[label] += count
    return [
        f"most cases that are predicted {spelt[number]!r} are labelled {label!r}"
        for (number, label), count in sorted(pairs.items())
        if count >= _LEAST_CASES
        and 2 * count > max(of_class[number], of_label[label])
        and label != spelt[number]
        and label in spelt
    ]


def _distinct(names: Sequence[Any]) -> tuple[Any, ...]:
    """All of one type. A name that a model has twice, as ImageNet has "crane", gets its number."""
    spelt = list(map(str, names))
    if spelt == list(map(str, range(len(spelt)))):
        return ()
    if all(isinstance(name, bool) for name in names):
        return tuple(names)
    if all(re.fullmatch(WHOLE_NUMBER, name) for name in spelt):
        return tuple(map(int, spelt))
    counts = Counter(spelt)
    return tuple(name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(spelt))
