"""Making a store match its source: plan, ingest, pack, commit."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from kleor_dist.errors import DamagedStore, InvalidInput
from kleor_dist.pipeline.forecast import require_room
from kleor_dist.pipeline.ingest import name_of, with_columns
from kleor_dist.pipeline.packing import pack
from kleor_dist.pipeline.planning import Plan, plan_build, run_on_parts
from kleor_dist.pipeline.projecting import stored_projector
from kleor_dist.pipeline.recipe import Recipe
from kleor_dist.pipeline.runners import InProcess, Runner, run_all
from kleor_dist.progress import log
from kleor_dist.sources.base import Source
from kleor_dist.sources.checks import Origin
from kleor_dist.storage import Storage
from kleor_dist.store import versions
from kleor_dist.store.damage import settle_damage
from kleor_dist.store.leases import writing
from kleor_dist.store.manifest import TEXT, BuildCounts, Contents, Manifest, Shard, StoredArray
from kleor_dist.store.reruns import Rerun, record_rerun, touched_files

Place = tuple[str, int]  # a shard's file and offset


class Built(NamedTuple):
    manifest: Manifest
    counts: BuildCounts  # of this run, which may have had nothing to commit
    source: Source


def build(runner: Runner, storage: Storage, recipe: Recipe) -> Built:
    projected: dict[Place, str] = {}  # on which device
    damage_met: set[str] = set()
    while True:
        try:
            if built := _attempt(runner, storage, recipe, projected):
                return built
            log.info("%s changed during the build; listing the source again", storage.url)
        except DamagedStore as error:
            # The next plan sees the note that this left, or the version that replaced a freed one.
            if str(error) in damage_met:
                raise
            damage_met.add(str(error))
            log.warning("Starting again, to repair this: %s", error)


def _attempt(
    runner: Runner, storage: Storage, recipe: Recipe, projected: dict[Place, str]
) -> Built | None:
    """None if another writer came first, or `gc` may have. Adds to `projected` what it projects."""
    plan = plan_build(runner, storage, recipe)
    require_room(runner, storage, recipe, plan)
    versions.ensure_groups(storage)
    with writing(storage) as lease:
        contents, partitions_built = _carry_out(runner, storage, recipe, plan, projected)
        count = sum((shard.file, shard.offset) in projected for shard in contents.shards)
        devices = tuple(sorted(set(projected.values())))
        counts = BuildCounts(count, len(contents.shards) - count, partitions_built, devices)
        manifest = _commit(storage, plan, contents, counts) if lease.unbroken else None
        if manifest is None:
            return None
        settle_damage(storage, contents, plan.listing, plan.lost)
    return Built(manifest, counts, plan.source)


def _commit(
    storage: Storage, plan: Plan, contents: Contents, counts: BuildCounts
) -> Manifest | None:
    base = plan.base
    if base and base.version + 1 == plan.next_version:
        touched = touched_files(base.contents, contents)
        if touched is not None:
            record_rerun(storage, base, Rerun(counts, touched))
            return base if versions.read_history(storage).latest == base.version else None
    return versions.publish(storage, plan.next_version, contents, counts)


def _carry_out(
    runner: Runner, storage: Storage, recipe: Recipe, plan: Plan, projected: dict[Place, str]
) -> tuple[Contents, int]:
    """The new contents, and how many of their partitions are new."""
    projection = recipe.projection.store(storage, plan.probe) if plan.probe else plan.projection
    ingested = []
    runner.check(storage)
    if plan.parts:
        log.info("Reading %d cases", sum(part.extent.rows for part in plan.parts))
        tasks = recipe.tasks(storage, stored_projector(storage, projection, recipe.projection))
        results = run_on_parts(runner, tasks.ingest, plan.parts, "Projecting")
        ingested = [each for result in results for each in result]
        projected.update(
            {(each.shard.file, each.shard.offset): each.device for each in ingested if each.device}
        )
    shards = sorted(
        [*plan.unchanged, *(each.shard for each in ingested)], key=lambda s: (s.file, s.offset)
    )
    shards = _with_given_columns(storage, recipe, shards)
    _require_agreement(shards)

    kept, built = pack(runner, storage, recipe.distance, shards, plan.partitions)
    contents = Contents(
        recipe.distance,
        projection,
        plan.source.locations,
        recipe.named_columns,
        plan.shard_rows,
        tuple(shards),
        (*kept, *built),
    )
    return contents, len(built)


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
