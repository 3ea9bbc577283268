"""Making a store match its source: plan, ingest, pack, commit."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from kleor_dist.errors import InvalidInput, StorageError
from kleor_dist.pipeline.ingest import name_of, with_columns
from kleor_dist.pipeline.packing import pack
from kleor_dist.pipeline.planning import Plan, forecast, plan_build, run_on_parts
from kleor_dist.pipeline.projecting import stored_projector
from kleor_dist.pipeline.recipe import Recipe
from kleor_dist.pipeline.runners import InProcess, Runner, run_all
from kleor_dist.progress import log
from kleor_dist.sources.base import Source
from kleor_dist.sources.checks import Origin
from kleor_dist.storage import Storage
from kleor_dist.store import versions
from kleor_dist.store.files import DAMAGE_NOTES, damage_note
from kleor_dist.store.leases import writing
from kleor_dist.store.manifest import TEXT, BuildCounts, Contents, Manifest, Shard, StoredArray


class Built(NamedTuple):
    manifest: Manifest
    counts: BuildCounts  # of this run, which may have had nothing to commit
    source: Source


def build(runner: Runner, storage: Storage, recipe: Recipe) -> Built:
    while True:
        plan = plan_build(runner, storage, recipe)
        _require_room(runner, storage, recipe, plan)
        versions.ensure_groups(storage)
        with writing(storage) as lease:
            contents, counts = _carry_out(runner, storage, recipe, plan)
            if plan.base and contents == plan.base.contents:
                manifest: Manifest | None = plan.base
            elif lease.unbroken:
                manifest = versions.publish(storage, plan.next_version, contents, counts)
            else:
                manifest = None
        if manifest:
            storage.delete(_settled_notes(plan, contents))
            return Built(manifest, counts, plan.source)
        log.info("%s may have changed during the build; listing the source again", storage.url)


def _require_room(runner: Runner, storage: Storage, recipe: Recipe, plan: Plan) -> None:
    free = storage.free_bytes()
    for read in (False, True):  # Reading the source is worth it only if the worst case fails.
        needed = forecast(runner, storage, recipe, plan, read=read).bytes_needed
        if needed <= free:
            return
    raise StorageError(
        f"The build needs about {needed:,} bytes, but {storage.url} has {free:,} free. "
        "Make room, for instance with `kleor gc`."
    )


def _carry_out(
    runner: Runner, storage: Storage, recipe: Recipe, plan: Plan
) -> tuple[Contents, BuildCounts]:
    projection = recipe.projection.store(storage, plan.probe) if plan.probe else plan.projection
    ingested = []
    runner.check(storage)
    if plan.parts:
        log.info("Reading %d cases", sum(part.extent.rows for part in plan.parts))
        tasks = recipe.tasks(storage, stored_projector(storage, projection, recipe.projection))
        results = run_on_parts(runner, tasks.ingest, plan.parts, "Projecting")
        ingested = [each for result in results for each in result]
    shards = sorted(
        [*plan.unchanged, *(each.shard for each in ingested)], key=lambda s: (s.file, s.offset)
    )
    shards = _with_given_columns(storage, recipe, shards)
    _require_agreement(shards)

    old = plan.base.contents if plan.base else None
    existing = old.partitions if old and old.distance == recipe.distance else ()
    intact = [p for p in existing if not any(file.path in plan.lost for file in p.files)]
    kept, built = pack(runner, storage, recipe.distance, shards, intact)
    contents = Contents(
        recipe.distance,
        projection,
        plan.source.locations,
        recipe.named_columns,
        plan.shard_rows,
        tuple(shards),
        (*kept, *built),
    )
    devices = [each.device for each in ingested if each.device]
    reused = len(shards) - len(devices)
    return contents, BuildCounts(len(devices), reused, len(built), tuple(sorted(set(devices))))


def _with_given_columns(storage: Storage, recipe: Recipe, shards: list[Shard]) -> list[Shard]:
    if not recipe.given_columns:
        return shards
    tasks = [
        partial(
            with_columns,
            storage,
            shard,
            recipe.given_for(slice(stop - shard.rows, stop)),
            Origin(""),
        )
        for shard, stop in zip(shards, accumulate(shard.rows for shard in shards), strict=True)
    ]
    return run_all(InProcess(), tasks, "Storing columns", "shards")


def _kind(array: StoredArray | None) -> str:
    if array is None:
        return "none"
    return ("text" if array.dtype == TEXT else "numbers") + "".join(
        f" x {n}" for n in array.shape[1:]
    )


_MUST_AGREE: dict[str, Callable[[Shard], object]] = {
    "number of features": lambda shard: shard.features.shape[1],
    "kind of targets": lambda shard: _kind(shard.classes.keys),
    "number of target columns": lambda shard: shard.classes.count or None,
    "kind of labels": lambda shard: _kind(shard.labels),
    "kind of ids": lambda shard: _kind(shard.ids),
}


def _require_agreement(shards: Sequence[Shard]) -> None:
    for what, measure in _MUST_AGREE.items():
        files = {measure(shard): name_of(shard.file) for shard in shards}
        found = [f"{value} in {file}" for value, file in files.items() if value is not None]
        if len(found) > 1:
            raise InvalidInput(
                f"All shards must have the same {what}; found {' but '.join(found[:2])}."
            )


def _settled_notes(plan: Plan, contents: Contents) -> list[str]:
    """Notes of damage to files that this build has rewritten or found sound."""
    notes = {path for path in plan.listing if path.startswith(f"{DAMAGE_NOTES}/")}
    return list(notes.intersection(map(damage_note, contents.files))) if notes else []
