"""Making a store match its source: plan, ingest, pack, commit."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.build.forecast import require_room
from kleor_dist.build.ingest import name_of, with_columns
from kleor_dist.build.pack import Packer
from kleor_dist.build.plan import Plan, plan_build, run_on_parts
from kleor_dist.build.request import Recipe
from kleor_dist.errors import DamagedStore, InvalidInput
from kleor_dist.execution.runners import InProcess, Runner, run_all
from kleor_dist.log import log
from kleor_dist.models.stored import stored_projector
from kleor_dist.schema import ROLES
from kleor_dist.sources.base import Source
from kleor_dist.sources.checks import Origin
from kleor_dist.sources.formats import holds_arrays
from kleor_dist.store import versions
from kleor_dist.store.damage import settle_damage
from kleor_dist.store.features import changed_columns, merge_columns
from kleor_dist.store.fs import Storage
from kleor_dist.store.leases import writing
from kleor_dist.store.manifest import (
    TEXT,
    BuildCounts,
    Classes,
    Contents,
    Manifest,
    Shard,
    StoredArray,
)
from kleor_dist.store.reruns import Rerun, record_rerun, touched_files
from kleor_dist.store.zarr_arrays import read_array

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
        rescaled = _rescaled_columns(plan, contents)
        reused = len(contents.shards) - count
        counts = BuildCounts(count, reused, partitions_built, devices, rescaled)
        manifest = _commit(storage, plan, contents, counts) if lease.unbroken else None
        if manifest is None:
            return None
        settle_damage(storage, contents, plan.listing, plan.lost)
    _tell(contents, counts)
    return Built(manifest, counts, plan.source)


def _rescaled_columns(plan: Plan, contents: Contents) -> tuple[str, ...]:
    if plan.base is None or contents.projection:
        return ()
    return changed_columns(plan.base.contents.table, contents.table)


def _tell(contents: Contents, counts: BuildCounts) -> None:
    if counts.rescaled_columns:
        names = ", ".join(counts.rescaled_columns)
        log.warning("The range or categories of %s changed, so all partitions were rebuilt.", names)
    if skipped := sum(len(shard.skipped) for shard in contents.shards):
        log.warning("Skipped %d of %d cases, which no search will find.", skipped, contents.rows)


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
    shards = _with_one_kind_of_key(storage, _with_given_columns(storage, recipe, shards))
    _require_agreement(shards)
    table = merge_columns(shards, scale=recipe.scale, projected=projection is not None)
    if table and not projection:
        scaling = digest(table)
        shards = [replace(shard, scaling=scaling) for shard in shards]

    kept, built = Packer(storage, recipe.distance, table).update(runner, shards, plan.partitions)
    contents = Contents(
        recipe.distance,
        projection,
        plan.source.locations,
        plan.source.reading,
        plan.shard_rows,
        tuple(shards),
        (*kept, *built),
        table,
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


def _with_one_kind_of_key(storage: Storage, shards: list[Shard]) -> list[Shard]:
    """A file may happen to hold only names that look like numbers, where others show them text."""

    def keys(shard: Shard, role: str) -> StoredArray | None:
        column: Classes | StoredArray | None = getattr(shard, role)
        return column.keys if isinstance(column, Classes) else column

    for role in ROLES:
        stored = [keys(shard, role) for shard in shards]
        if any(array and array.dtype == TEXT for array in stored):
            for number, (shard, array) in enumerate(zip(shards, stored, strict=True)):
                if array and array.dtype == "int64" and not holds_arrays(shard.file):
                    text = read_array(storage, array).astype(str)
                    shards[number] = with_columns(storage, shard, {role: text}, Origin(shard.file))
    return shards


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
    if shards and all(len(shard.skipped) == shard.rows for shard in shards):
        raise InvalidInput(
            f"Every case was skipped; the first for this: {shards[0].skipped[0][1]}."
        )
    for what, measure in _MUST_AGREE.items():
        files = {measure(shard): name_of(shard.file) for shard in shards}
        found = [f"{value} in {file}" for value, file in files.items() if value is not None]
        if len(found) > 1:
            raise InvalidInput(
                f"All shards must have the same {what}; found {' but '.join(found[:2])}."
            )
