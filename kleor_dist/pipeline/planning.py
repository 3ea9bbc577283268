"""Working out what a build has to do, without writing anything."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import float_type
from kleor_dist.errors import DamagedStore, InvalidInput, SourceChanged
from kleor_dist.pipeline.ingest import NO_TARGETS
from kleor_dist.pipeline.projecting import Probe, require_same_projection
from kleor_dist.pipeline.recipe import Recipe
from kleor_dist.pipeline.runners import InProcess, Result, Runner, run_all
from kleor_dist.sources.base import Part, ShardSize, Source
from kleor_dist.sources.memory import is_lazy
from kleor_dist.storage import FileInfo, Storage
from kleor_dist.store import versions
from kleor_dist.store.manifest import Manifest, Shard, StoredProjection
from kleor_dist.store.receipts import NO_PROJECTION, RECEIPTS
from kleor_dist.store.upkeep import lost_files

_STORE_BYTES_PER_FEATURE_BYTE = 2.3
_STORE_BYTES_PER_ROW = 64
_INODES_PER_SHARD = 13


@dataclass(frozen=True)
class Plan:
    source: Source
    next_version: int
    base: Manifest | None
    listing: dict[str, FileInfo]  # of the store
    lost: set[str]  # files of the base that are missing or damaged
    unchanged: list[Shard]
    parts: list[Part]  # to be read
    shard_rows: int | None
    projection: StoredProjection | None  # the base's, if it still serves
    probe: Probe | None  # of a projection that the store lacks
    feature_bytes: int  # of one projected case; 0 without a projection


class Forecast(NamedTuple):
    """What a build would do. Bytes and files are estimates."""

    files_to_project: tuple[str, ...]
    shards_to_project: int
    rows_to_project: int
    shards_reused: int
    bytes_needed: int
    files_needed: int


def plan_build(runner: Runner, storage: Storage, recipe: Recipe) -> Plan:
    # The store is read before the source, so that a commit never rests on an older listing.
    versions.require_store_or_nothing(storage)
    next_version, base = _latest(storage)
    listing = storage.walk()
    lost = lost_files(storage, base.contents.files, listing) if base else set()
    source = recipe.open_source(storage)
    fingerprints = source.list()

    unchanged = _unchanged_shards(base, recipe, fingerprints, lost)
    done = {shard.file for shard in unchanged}
    changed = {file: mark for file, mark in fingerprints.items() if file not in done}
    shard_rows = recipe.shard_rows or (base.contents.shard_rows if base else None)
    projection, probe = _usable_projection(storage, base, recipe, lost), None
    if projection is None and recipe.projection.fingerprint != NO_PROJECTION:
        probe = _probe(runner, storage, recipe, source, fingerprints)
    feature_bytes = probe.features[0].nbytes if probe else projection.row_bytes if projection else 0
    parts = _split(runner, source, ShardSize(shard_rows, feature_bytes), changed)

    rows = sum(shard.rows for shard in unchanged) + sum(part.extent.rows for part in parts)
    recipe.require_rows(rows)
    if not (
        source.locations
        or projection
        or "targets" in recipe.given_columns
        or (probe and probe.predicts)
    ):
        raise InvalidInput(NO_TARGETS.format("The array"))
    _require_one_shape(unchanged, parts)
    if base and rows < base.contents.rows / 2 and not recipe.allow_shrink:
        raise SourceChanged(
            f"The source has shrunk from {base.contents.rows:,} cases to {rows:,}. If that is "
            "meant, and not a dead mount, pass allow_shrink=True (--allow-shrink)."
        )
    return Plan(
        source,
        next_version,
        base,
        listing,
        lost,
        unchanged,
        recipe.with_targets(parts),
        shard_rows,
        projection,
        probe,
        feature_bytes,
    )


def run_on_parts(
    runner: Runner, task: Callable[[Part], Result], parts: Sequence[Part], description: str
) -> list[Result]:
    if parts and is_lazy(getattr(parts[0], "inputs", None)):
        from dask.delayed import delayed

        return runner.compute(
            [delayed(task, name=None, pure=False, traverse=False)(part) for part in parts]
        )
    tasks = [partial(task, part) for part in parts]
    return run_all(runner, tasks, description, "cases", [part.extent.rows for part in parts])


def forecast(
    runner: Runner, storage: Storage, recipe: Recipe, plan: Plan, *, read: bool
) -> Forecast:
    """With `read`, changed files are hashed to see which shards are new; without, all count."""
    extents = [part.extent for part in plan.parts]
    counts = [(extent.shard_count, extent.rows) for extent in extents]
    if read and any(path.startswith(RECEIPTS) for path in plan.listing):
        survey = recipe.tasks(storage).unprojected_rows
        counts = [
            (len(rows), sum(rows)) for rows in run_on_parts(runner, survey, plan.parts, "Comparing")
        ]
    shards, size = sum(count for count, _ in counts), 0.0
    for extent, (_, rows) in zip(extents, counts, strict=True):
        itemsize = np.dtype(float_type(extent.input_dtype)).itemsize
        row_bytes = plan.feature_bytes or math.prod(extent.input_shape) * itemsize
        size += rows * (row_bytes * _STORE_BYTES_PER_FEATURE_BYTE + _STORE_BYTES_PER_ROW)
    if plan.base and plan.base.contents.distance != recipe.distance and plan.unchanged:
        size += sum(partition.size for partition in plan.base.contents.partitions)
    if plan.probe:
        size += len(recipe.projection.archive or b"")
    return Forecast(
        tuple(
            dict.fromkeys(e.file for e, (count, _) in zip(extents, counts, strict=True) if count)
        ),
        shards,
        sum(rows for _, rows in counts),
        len(plan.unchanged) + sum(extent.shard_count for extent in extents) - shards,
        round(size),
        shards * _INODES_PER_SHARD,
    )


def _latest(storage: Storage) -> tuple[int, Manifest | None]:
    """The next number, and the current version unless its manifest is damaged."""
    latest = max(versions.list_versions(storage), default=0)
    try:
        return latest + 1, versions.read_manifest(storage, latest) if latest else None
    except DamagedStore:
        return latest + 1, None


def _unchanged_shards(
    base: Manifest | None, recipe: Recipe, fingerprints: dict[str, str], lost: set[str]
) -> list[Shard]:
    if base is None or recipe.projects_given_targets:
        return []
    contents = base.contents
    projection = contents.projection.fingerprint if contents.projection else NO_PROJECTION
    if projection != recipe.projection.fingerprint or contents.columns != recipe.named_columns:
        return []
    if recipe.shard_rows not in (None, contents.shard_rows):
        return []
    unchanged = []
    for file, group in groupby(contents.shards, key=lambda shard: shard.file):
        shards = list(group)
        same = shards[0].fingerprint and shards[0].fingerprint == fingerprints.get(file)
        if same and not (lost and any(f.path in lost for shard in shards for f in shard.files)):
            unchanged += shards
    return unchanged


def _usable_projection(
    storage: Storage, base: Manifest | None, recipe: Recipe, lost: set[str]
) -> StoredProjection | None:
    stored = base.contents.projection if base else None
    if stored is None or stored.fingerprint != recipe.projection.fingerprint:
        return None
    if any(file.path in lost for file in stored.files):
        return None
    require_same_projection(storage, stored, recipe.projection)
    return stored


def _probe(
    runner: Runner, storage: Storage, recipe: Recipe, source: Source, fingerprints: dict[str, str]
) -> Probe | None:
    for file, fingerprint in fingerprints.items():
        if parts := _split(runner, source, ShardSize(), {file: fingerprint}):
            task = recipe.tasks(storage, recipe.projection.projector()).probe
            return run_on_parts(
                runner, task, recipe.with_targets(parts[:1]), "Trying the projection"
            )[0]
    return None


def _split(runner: Runner, source: Source, size: ShardSize, files: dict[str, str]) -> list[Part]:
    tasks = [partial(source.split, size, file, fingerprint) for file, fingerprint in files.items()]
    splits = run_all(runner if source.locations else InProcess(1), tasks, "Listing", "files")
    return [part for parts in splits for part in parts]


def _require_one_shape(shards: Sequence[Shard], parts: Sequence[Part]) -> None:
    files = {shard.input_shape: shard.file for shard in shards}
    files |= {part.extent.input_shape: part.extent.file for part in parts}
    if len(files) > 1:
        found = " but ".join(f"{shape} in {file}" for shape, file in list(files.items())[:2])
        raise InvalidInput(f"All cases must have one shape; they have {found}.")
