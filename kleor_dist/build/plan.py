"""Working out what a build has to do, without writing anything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from kleor_dist.arrays import spans
from kleor_dist.build.ingest import NO_TARGETS
from kleor_dist.build.request import Recipe
from kleor_dist.errors import InvalidInput, NotFound, SourceChanged
from kleor_dist.execution.runners import Result, Runner, run_all
from kleor_dist.models.stored import Probe, require_same_projection
from kleor_dist.schema import Reading
from kleor_dist.sources import open_source
from kleor_dist.sources.base import Part, ShardSize, Source
from kleor_dist.sources.memory import ArraySource, is_lazy
from kleor_dist.store import versions
from kleor_dist.store.damage import lost_files
from kleor_dist.store.fs import FileInfo, Storage
from kleor_dist.store.manifest import Manifest, Shard, StoredPartition, StoredProjection
from kleor_dist.store.receipts import NO_PROJECTION
from kleor_dist.store.reruns import last_run, with_fingerprints

_FILES_PER_TASK, _LISTING_TASKS = 256, 16


@dataclass(frozen=True)
class Plan:
    source: Source
    next_version: int
    base: Manifest | None  # the current version, or the newest whose manifest is intact
    listing: dict[str, FileInfo]  # of the store
    lost: set[str]  # missing or damaged: files of the base, and later manifests
    unchanged: list[Shard]
    partitions: list[StoredPartition]  # those of the base that could be kept
    parts: list[Part]  # to be read
    shard_rows: int | None
    projection: StoredProjection | None  # the base's, if it still serves
    probe: Probe | None  # of a projection that the store lacks
    feature_bytes: int  # of one projected case; 0 without a projection


def plan_build(runner: Runner, storage: Storage, recipe: Recipe) -> Plan:
    # The store is read before the source, so that a commit never rests on an older listing.
    versions.require_store_or_nothing(storage)
    latest, base = versions.newest_intact(storage)
    listing = storage.walk()
    lost = lost_files(storage, base.contents.files, listing) if base else set()
    lost.update(map(versions.manifest_path, range(base.version + 1 if base else 1, latest + 1)))
    source = recipe.open_source(storage, base.contents if base else None)
    fingerprints = _list_source(storage, source, base)
    if fingerprints and source.reading.image_shape:
        recipe.require_usable_images(source.reading.image_shape)

    comparable = base if base and base.contents.reading == source.reading else None
    unchanged = _unchanged_shards(storage, comparable, recipe, fingerprints, lost)
    done = {shard.file for shard in unchanged}
    changed = {file: mark for file, mark in fingerprints.items() if file not in done}
    shard_rows = recipe.shard_rows or (base.contents.shard_rows if base else None)
    projection, probe = _usable_projection(storage, base, recipe, lost), None
    if projection is None and recipe.projection.fingerprint != NO_PROJECTION:
        probe = _probe(runner, storage, recipe, source, fingerprints)
    feature_bytes = probe.features[0].nbytes if probe else projection.row_bytes if projection else 0
    parts = _split(runner, source, ShardSize(shard_rows, feature_bytes), changed)

    rows = sum(shard.rows for shard in unchanged) + sum(part.extent.rows for part in parts)
    _require_most_rows(base, recipe, rows)
    if rows and not (
        not isinstance(source, ArraySource)
        or projection
        or "targets" in recipe.given_columns
        or (probe and probe.predicts)
    ):
        raise InvalidInput(NO_TARGETS.format("The array"))
    _require_one_shape(unchanged, parts)
    return Plan(
        source=source,
        next_version=latest + 1,
        base=base,
        listing=listing,
        lost=lost,
        unchanged=unchanged,
        partitions=_usable_partitions(base, recipe, lost),
        parts=recipe.with_targets(parts),
        shard_rows=shard_rows,
        projection=projection,
        probe=probe,
        feature_bytes=feature_bytes,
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


def _list_source(storage: Storage, source: Source, base: Manifest | None) -> dict[str, str]:
    try:
        return source.list()
    except NotFound:
        # The places that were indexed have been emptied. Any other is more likely mistyped.
        indexed = base and source.locations == base.contents.source
        if indexed and not any(_has_files(storage, place) for place in source.locations):
            return {}
        raise


def _has_files(storage: Storage, location: str) -> bool:
    try:
        return bool(open_source(location, Reading(), storage.url).list())
    except NotFound:
        return False


def _require_most_rows(base: Manifest | None, recipe: Recipe, rows: int) -> None:
    if base and rows < base.contents.rows / 2 and not recipe.allow_shrink:
        raise SourceChanged(
            f"The source has shrunk from {base.contents.rows:,} cases to {rows:,}. If that is "
            "meant, and not a dead mount, pass allow_shrink=True (--allow-shrink)."
        )
    if rows or not base:
        recipe.require_rows(rows)


def _unchanged_shards(
    storage: Storage,
    base: Manifest | None,
    recipe: Recipe,
    fingerprints: dict[str, str],
    lost: set[str],
) -> list[Shard]:
    if base is None or recipe.projects_given_targets:
        return []
    contents = with_fingerprints(base.contents, last_run(storage, base).fingerprints)
    projection = contents.projection.fingerprint if contents.projection else NO_PROJECTION
    if projection != recipe.projection.fingerprint:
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


def _usable_partitions(
    base: Manifest | None, recipe: Recipe, lost: set[str]
) -> list[StoredPartition]:
    if base is None or base.contents.distance != recipe.distance:
        return []
    return [p for p in base.contents.partitions if not any(file.path in lost for file in p.files)]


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
    split, marked = partial(source.split, size), list(files.items())
    if not source.splits_on_workers:
        return _split_all(split, marked)
    # A task costs more than opening a small file does.
    batches = spans(len(marked), max(1, min(_FILES_PER_TASK, len(marked) // _LISTING_TASKS)))
    tasks = [partial(_split_all, split, marked[batch]) for batch in batches]
    sizes = [batch.stop - batch.start for batch in batches]
    return [part for parts in run_all(runner, tasks, "Listing", "files", sizes) for part in parts]


def _split_all(
    split: Callable[[str, str], Sequence[Part]], files: Sequence[tuple[str, str]]
) -> list[Part]:
    return [part for file, fingerprint in files for part in split(file, fingerprint)]


def _require_one_shape(shards: Sequence[Shard], parts: Sequence[Part]) -> None:
    files = {shard.input_shape: shard.file for shard in shards}
    files |= {part.extent.input_shape: part.extent.file for part in parts}
    if len(files) > 1:
        found = " but ".join(f"{shape} in {file}" for shape, file in list(files.items())[:2])
        raise InvalidInput(
            f"All cases must have one shape, and tables the same columns; they have {found}."
        )
