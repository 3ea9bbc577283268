"""Putting the shards together: completing the schema, which needs them all."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import msgspec
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.build import settings
from kleor_dist.build.class_names import with_class_names
from kleor_dist.build.ids import repeated_ids
from kleor_dist.build.ingest import with_roles
from kleor_dist.build.plan import Plan
from kleor_dist.build.request import BuildRequest
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.runners import InProcess, run_all
from kleor_dist.images.recipes import PILLOW
from kleor_dist.kernels.distance_names import CALLABLE
from kleor_dist.models.keras.archives import rescales_pixels
from kleor_dist.schema.inference import minus_one_is_unlabelled, require_distinct_classes
from kleor_dist.schema.layouts import after_append, layout_keys
from kleor_dist.schema.profiles import Profile
from kleor_dist.schema.ranges import require_measurable, with_ranges
from kleor_dist.schema.records import AMOUNTS, KeyKind, Schema, Vocabulary
from kleor_dist.store.classes import count_classes, with_counts
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import TEXT, Contents, Shard, StoredArray, StoredProjection
from kleor_dist.store.shard_lists import place_of


def assemble(
    storage: Storage,
    request: BuildRequest,
    plan: Plan,
    projection: StoredProjection | None,
    ingested: Sequence[Shard],
) -> Contents:
    """The new version, but for its partitions."""
    shards = sorted([*plan.unchanged, *ingested], key=place_of)
    shards = _with_given_roles(storage, plan.given_roles, shards)
    _require_agreement(shards)
    schema = _completed(storage, plan, shards)
    schema = with_class_names(storage, request, plan, projection, schema, shards)
    schema = replace(schema, notes=(*schema.notes, *_notes_on_the_model(request, plan, schema)))
    scalings = [""] * len(shards)
    if schema.columns and not projection:
        require_measurable(schema)
        if (base := plan.store.base) and _only_appends(base, shards, request.distance):
            schema = after_append(base.schema, schema)
        scalings = layout_keys(schema, [shard.columns for shard in shards])
    profiles, keys = _distinct_profiles(plan.profiles)
    return Contents(
        distance=request.distance,
        projection=projection,
        source=plan.source.locations,
        reading=plan.source.reading,
        shard_rows=request.options["shard_rows"],
        shards=tuple(
            replace(shard, scaling=scaling, profile=keys[shard.file])
            for shard, scaling in zip(shards, scalings, strict=True)
        ),
        schema=schema,
        profiles=profiles,
        settings=settings.as_settings(request.options),
        classifier=plan.classifier and plan.classifier.record,
    )


def _notes_on_the_model(request: BuildRequest, plan: Plan, schema: Schema) -> Iterator[str]:
    given, reading = request.projection, plan.source.reading
    if (
        given.archive
        and given.options.preprocess in ("0-1", "imagenet")
        and rescales_pixels(given.archive)
    ):
        yield (
            f"the model has a Rescaling layer of its own, so preprocess {given.options.preprocess} "
            "scales the pixels twice; it most likely needs preprocess none (--preprocess none)"
        )
    if given.takes and given.takes.recipe and reading.resize == PILLOW:
        yield (
            "images are prepared as in kleor_dist 0.1, which is seldom how a model was trained, so "
            "some predictions may not be its own. To move to its framework's way, which projects "
            f"every case again, give resize {given.takes.recipe} (--resize {given.takes.recipe})"
        )
    is_predicted = (given.takes or request.classifier) and "targets" not in schema.roles
    if is_predicted and schema.classes and len(schema.classes.names) == 1:
        yield (
            "every case has one class, so none has a NUN; check that the model gets its inputs as "
            "in training (preprocess, features), and any thresholds"
        )


def _only_appends(base: Contents, shards: Sequence[Shard], distance: str) -> bool:
    """Once a case has left, the earlier ranges must go too, as one may be that case's value."""
    # Cosine's points are the rows' own unit vectors, and a callable is given the codes.
    if not base.searches_columns or distance in ("cosine", CALLABLE) or distance != base.distance:
        return False
    held = {(place_of(shard), shard.input_digest, shard.columns) for shard in shards}
    return all((place_of(s), s.input_digest, s.columns) in held for s in base.shards)


def _with_given_roles(storage: Storage, roles: dict[str, Any], shards: list[Shard]) -> list[Shard]:
    if not roles:
        return shards
    stops = accumulate(shard.rows for shard in shards)
    tasks = [
        partial(
            with_roles, storage, shard, {r: v[stop - shard.rows : stop] for r, v in roles.items()}
        )
        for shard, stop in zip(shards, stops, strict=True)
    ]
    return run_all(InProcess(), tasks, "Storing columns", "shards")


def _distinct_profiles(files: dict[str, Profile]) -> tuple[dict[str, Profile], dict[str, str]]:
    """Each profile once, under a key; and each file's key."""
    objects = {id(profile): profile for profile in files.values()}
    keys = {at: digest(msgspec.json.encode(profile))[:16] for at, profile in objects.items()}
    by_file = {file: keys[id(profile)] for file, profile in files.items()}
    return {keys[at]: profile for at, profile in objects.items()}, by_file


def _completed(storage: Storage, plan: Plan, shards: Sequence[Shard]) -> Schema:
    schema = plan.schema
    if schema.columns:
        schema = with_ranges(schema, [(s.rows - len(s.skipped), s.columns) for s in shards])
    classes = _vocabulary(storage, plan, shards)
    if classes and classes.kind is KeyKind.DECIMAL and classes.look_like_amounts:
        raise InvalidInput(f"The targets have {len(classes.names):,} different values. {AMOUNTS}")
    if classes and classes.kind is KeyKind.TEXT and plan.schema.columns and not plan.classifier:
        require_distinct_classes(classes, plan.profile, plan.source.reading)
    unlabelled = minus_one_is_unlabelled(plan.profile, classes.names if classes else ())
    return replace(
        schema,
        classes=classes,
        minus_one_unlabelled=unlabelled,
        repeated_ids=repeated_ids(storage, plan, shards),
    )


def _vocabulary(storage: Storage, plan: Plan, shards: Sequence[Shard]) -> Vocabulary | None:
    if not shards or shards[0].classes is None:
        return None
    roles = plan.schema.roles
    kinds = {TEXT: KeyKind.TEXT, "bool": KeyKind.FLAG}
    kind = roles.get("targets") or kinds.get(shards[0].classes.keys.dtype, KeyKind.WHOLE)
    if (
        "targets" not in roles
        and shards[0].targets
        and not (plan.classifier or plan.schema.thresholds)
    ):
        kind = roles["labels"]
    width = max(shard.classes.count for shard in shards if shard.classes)
    return with_counts(Vocabulary(kind, width), _class_counts(storage, plan, shards))


def _class_counts(storage: Storage, plan: Plan, shards: Sequence[Shard]) -> Counter[Any]:
    """From the last version's, so that an append reads only the shards that came or went."""
    base = plan.store.base
    if not (base and base.schema.classes and base.schema.classes.names) or plan.store.lost:
        return count_classes(storage, shards)
    old, new = ({place_of(s): s for s in each} for each in (base.shards, shards))

    def differing(these: dict[Any, Shard], those: dict[Any, Shard]) -> list[Shard]:
        return [
            shard
            for place, shard in these.items()
            if not (other := those.get(place))
            or (other.classes, other.skipped) != (shard.classes, shard.skipped)
        ]

    gone, come = differing(old, new), differing(new, old)
    if len(gone) + len(come) >= len(shards):
        return count_classes(storage, shards)
    counts = Counter(dict(zip(base.schema.classes.names, base.schema.classes.counts, strict=True)))
    return counts - count_classes(storage, gone) + count_classes(storage, come)


def _kind_of(array: StoredArray | None) -> str:
    if array is None:
        return "none"
    kind = "text" if array.dtype == TEXT else "numbers"
    return " x ".join([kind, *map(str, array.shape[1:])])


_MUST_AGREE: dict[str, Callable[[Shard], object]] = {
    "number of features": lambda shard: shard.features.shape[1],
    "kind of targets": lambda shard: _kind_of(shard.classes.keys if shard.classes else None),
    "number of target columns": lambda shard: (shard.classes and shard.classes.count) or None,
    "kind of labels": lambda shard: _kind_of(shard.labels),
    "kind of ids": lambda shard: _kind_of(shard.ids),
}


def _require_agreement(shards: Sequence[Shard]) -> None:
    if shards and all(len(shard.skipped) == shard.rows for shard in shards):
        raise InvalidInput(
            f"Every case was skipped; the first for this: {shards[0].skipped[0][1]}."
        )
    for what, measure in _MUST_AGREE.items():
        files = {measure(shard): shard.file or "the cases" for shard in shards}
        found = [f"{value} in {file}" for value, file in files.items() if value is not None]
        if len(found) > 1:
            raise InvalidInput(
                f"All shards must have the same {what}; found {' but '.join(found[:2])}."
            )
