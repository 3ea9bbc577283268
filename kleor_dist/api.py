"""Building, opening and looking after an index."""

from functools import partial
from typing import Any

from kleor_dist.errors import InvalidInput
from kleor_dist.index import Given, Index
from kleor_dist.kernels.metrics import distance_name
from kleor_dist.pipeline.build import build
from kleor_dist.pipeline.forecast import Forecast, forecast
from kleor_dist.pipeline.planning import plan_build
from kleor_dist.pipeline.projecting import GivenProjection, require_same_projection
from kleor_dist.pipeline.recipe import Recipe, sort_columns
from kleor_dist.pipeline.runners import run_all, runner_for
from kleor_dist.pipeline.search import require_device
from kleor_dist.sources import open_source
from kleor_dist.storage import Location, open_storage
from kleor_dist.store import upkeep, versions
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.damage import verify_store


def build_index(
    source: Any,
    store: Location,
    *,
    targets: Any = None,
    labels: Any = None,
    ids: Any = None,
    projection: Any = None,
    projection_version: str | None = None,
    distance: Any = "euclidean",
    shard_rows: int | None = None,
    allow_shrink: bool = False,
    client: Any = None,
    device: str = "auto",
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
        projection: A `Projection` or a callable; without one, the inputs are the features.
        projection_version: Names a callable's behaviour. Without it, each build projects all cases.
        distance: `"euclidean"`, `"cosine"`, `"manhattan"`, `"chebyshev"`, a Minkowski power of at
            least 1, or a function from a (1, features) and an (m, features) array to m distances.
        shard_rows: Cases in a shard, the unit of reprojection. By default, up to 32 MiB of them.
        allow_shrink: Accept a source that has lost over half its cases, or all of them.
        client: A `distributed.Client` to work on; by default, this process's threads.
        device: `"cpu"`, `"cuda"`, or `"auto"`, which searches on the GPU of a Dask-CUDA worker.
    """
    columns = sort_columns(targets=targets, labels=labels, ids=ids)
    given = _given(client, device, projection, projection_version, distance)
    recipe = Recipe(
        source, *columns, given.projection, distance_name(distance), shard_rows, allow_shrink
    )
    runner, storage = given.runner, open_storage(store)
    manifest, counts, opened = build(runner, storage, recipe)
    in_memory = None if opened.locations else opened
    return Index(given, Catalog(storage, manifest), in_memory, counts)


def plan_index(
    source: Any,
    store: Location,
    *,
    targets: Any = None,
    labels: Any = None,
    ids: Any = None,
    projection: Any = None,
    projection_version: str | None = None,
    distance: Any = "euclidean",
    shard_rows: int | None = None,
    allow_shrink: bool = False,
    client: Any = None,
    device: str = "auto",
) -> Forecast:
    """What `build_index` would project and need, given the same arguments. Writes nothing."""
    columns = sort_columns(targets=targets, labels=labels, ids=ids)
    given = _given(client, device, projection, projection_version, distance)
    recipe = Recipe(
        source, *columns, given.projection, distance_name(distance), shard_rows, allow_shrink
    )
    runner, storage = given.runner, open_storage(store)
    return forecast(runner, storage, recipe, plan_build(runner, storage, recipe), read=True)


def open_index(
    store: Location,
    *,
    version: int | None = None,
    projection: Any = None,
    distance: Any = None,
    source: Any = None,
    client: Any = None,
    device: str = "auto",
) -> Index:
    """Open the current version of a store, or an older one.

    Args:
        store: Its path or `s3://` URL.
        version: The number of a version that it keeps.
        projection: The callable that it was built with. A Keras model is in the store already.
        distance: The callable that it was built with, if any.
        source: Where `Index.cases` finds the cases, if they were an array or have moved.
        client: A `distributed.Client` to search on; by default, this process's threads.
        device: As for `build_index`.
    """
    storage = open_storage(store)
    catalog = Catalog(storage, versions.open_manifest(storage, version))
    given = _given(client, device, projection, None, distance)
    if projection is not None:
        require_same_projection(storage, catalog.contents.projection, given.projection)
    if distance is not None and distance_name(distance) != catalog.contents.distance:
        raise InvalidInput(
            f"This index measures by {catalog.contents.distance}; to change that, build it again."
        )
    cases = None if source is None else open_source(source, {})
    return Index(given, catalog, cases)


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
    versions.require_history(storage, version)
    runner.check(storage)
    run = partial(run_all, runner, description="Verifying", unit="batches")
    return verify_store(storage, version, run)


def _given(client: Any, device: str, projection: Any, version: str | None, distance: Any) -> Given:
    runner = runner_for(client)
    require_device(runner, device)
    function = distance if callable(distance) else None
    return Given(runner, GivenProjection.of(projection, version, device), function)
