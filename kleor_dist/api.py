"""Building, opening and looking after an index."""

from functools import partial
from typing import Any

from kleor_dist.arrays import spans
from kleor_dist.errors import DamagedStore
from kleor_dist.index import Index
from kleor_dist.pipeline.build import build
from kleor_dist.pipeline.planning import Forecast, forecast, plan_build
from kleor_dist.pipeline.projecting import GivenProjection, require_same_projection
from kleor_dist.pipeline.recipe import Recipe, sort_columns
from kleor_dist.pipeline.runners import run_all, runner_for
from kleor_dist.sources import open_source
from kleor_dist.storage import Location, open_storage
from kleor_dist.store import upkeep, versions
from kleor_dist.store.catalog import Catalog

_FILES_PER_TASK = 16
_LISTED_FAULTS = 20


def build_index(
    source: Any,
    store: Location,
    *,
    targets: Any = None,
    labels: Any = None,
    ids: Any = None,
    projection: Any = None,
    projection_version: str | None = None,
    distance: str = "euclidean",
    shard_rows: int | None = None,
    allow_shrink: bool = False,
    client: Any = None,
) -> Index:
    """Make the store match the source: the first call builds, and later calls update.

    Args:
        source: A NumPy or Dask array; or a `.npy`, `.npz` or zarr file, a folder of them, a glob
            pattern, or a list of these.
        store: A path or `s3://` URL that is free or holds an earlier build.
        targets: Each case's class, as ids, names, one-hot rows or scores. By default, the files'
            `targets`, or else the model's predictions. Like `labels` and `ids`, it may also be
            the name of an array in each file, or the path of one `.npy` file.
        labels: Ground truth, which is only carried along.
        ids: Your own key for each case.
        projection: A `LatentSpaceProjection` or a callable; without one, inputs are the features.
        projection_version: Names a callable's behaviour. Without it, each build projects all cases.
        distance: `"euclidean"` or `"cosine"`.
        shard_rows: Cases in a shard, the unit of reprojection. By default, up to 32 MiB of them.
        allow_shrink: Accept a source that has lost over half its cases.
        client: A `distributed.Client` to work on; by default, this process's threads.
    """
    columns = sort_columns(targets=targets, labels=labels, ids=ids)
    given = GivenProjection.of(projection, projection_version)
    recipe = Recipe(source, *columns, given, distance, shard_rows, allow_shrink)
    runner, storage = runner_for(client), open_storage(store)
    manifest, counts, opened = build(runner, storage, recipe)
    in_memory = None if opened.locations else opened
    return Index(runner, Catalog(storage, manifest), given.function, in_memory, counts)


def plan_index(
    source: Any,
    store: Location,
    *,
    targets: Any = None,
    labels: Any = None,
    ids: Any = None,
    projection: Any = None,
    projection_version: str | None = None,
    distance: str = "euclidean",
    shard_rows: int | None = None,
    allow_shrink: bool = False,
    client: Any = None,
) -> Forecast:
    """What `build_index` would project and need, given the same arguments. Writes nothing."""
    columns = sort_columns(targets=targets, labels=labels, ids=ids)
    given = GivenProjection.of(projection, projection_version)
    recipe = Recipe(source, *columns, given, distance, shard_rows, allow_shrink)
    runner, storage = runner_for(client), open_storage(store)
    return forecast(runner, storage, recipe, plan_build(runner, storage, recipe), read=True)


def open_index(
    store: Location,
    *,
    version: int | None = None,
    projection: Any = None,
    source: Any = None,
    client: Any = None,
) -> Index:
    """Open the current version of a store, or an older one.

    Args:
        store: Its path or `s3://` URL.
        version: The number of a version that it keeps.
        projection: The callable that it was built with. A Keras model is in the store already.
        source: Where `Index.cases` finds the cases, if they were an array or have moved.
        client: A `distributed.Client` to search on; by default, this process's threads.
    """
    storage = open_storage(store)
    catalog = Catalog(storage, versions.open_manifest(storage, version))
    given = GivenProjection.of(projection, None)
    if projection is not None:
        require_same_projection(storage, catalog.contents.projection, given)
    cases = None if source is None else open_source(source, {})
    return Index(runner_for(client), catalog, given.function, cases)


def restore(store: Location, version: int) -> int:
    """Make an old version current again, under a new number, which is returned."""
    return upkeep.restore_version(open_storage(store), version).version


def gc(store: Location, *, keep_days: float = upkeep.KEEP_DAYS) -> upkeep.Collected:
    """Free the versions that were superseded over `keep_days` ago, and what only they need."""
    return upkeep.collect_garbage(open_storage(store), keep_days)


def verify(store: Location, *, version: int | None = None, client: Any = None) -> int:
    """Read every byte of one version, or of all that are kept; return the number of files.

    Raises:
        DamagedStore: Names the damaged files, which the next build repairs.
    """
    runner, storage = runner_for(client), open_storage(store)
    files, faults = upkeep.files_to_verify(storage, version)
    runner.check(storage)
    tasks = [
        partial(upkeep.check_files, storage, files[s]) for s in spans(len(files), _FILES_PER_TASK)
    ]
    faults += [fault for found in run_all(runner, tasks, "Verifying", "batches") for fault in found]
    if faults:
        raise DamagedStore(
            f"{len(faults)} damaged: {'; '.join(faults[:_LISTED_FAULTS])}. Index the source again "
            "to repair the current version; `kleor gc` removes older ones."
        )
    return len(files)
