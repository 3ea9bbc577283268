"""Building, opening and looking after an index."""

import inspect
from collections.abc import Collection, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from kleor_dist.build.forecast import Forecast, forecast
from kleor_dist.build.plan import plan_build
from kleor_dist.build.request import Recipe, sort_columns
from kleor_dist.build.run import build
from kleor_dist.errors import InvalidInput
from kleor_dist.execution import runner_for
from kleor_dist.execution.runners import run_all
from kleor_dist.index import Given, Index
from kleor_dist.kernels.metrics import distance_name
from kleor_dist.limits import require_choice
from kleor_dist.models.preprocessing import image_shape
from kleor_dist.models.stored import GivenProjection, require_same_projection
from kleor_dist.query.fetching import reopen_source
from kleor_dist.query.scheduling import require_device
from kleor_dist.schema import Reading
from kleor_dist.store import upkeep, versions
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.damage import verify_store
from kleor_dist.store.fs import Location, open_storage


def build_index(
    source: Any,
    store: Location,
    *,
    targets: Any = None,
    labels: Any = None,
    ids: Any = None,
    features: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    scale: bool = True,
    projection: Any = None,
    projection_version: str | None = None,
    preprocess: Any = None,
    image_size: Sequence[int] | None = None,
    on_error: str = "raise",
    distance: Any = "euclidean",
    shard_rows: int | None = None,
    allow_shrink: bool = False,
    client: Any = None,
    device: str = "auto",
) -> Index:
    """Make the store match the source: the first call builds, and later calls update.

    Args:
        source: An array or data frame; a `ShardedSource`; or a file, a folder, a glob pattern or
            a list of these: `.npy`, `.npz`, zarr, Parquet, CSV, images, tar or TFRecord.
        store: A path or `s3://` URL that is free or holds an earlier build.
        targets: Each case's class, as ids, names, one-hot rows or scores. By default, the files'
            `targets`, or else the model's predictions. Like `labels` and `ids`, it may also be
            the name of a column, or the path of one `.npy` file.
        labels: Ground truth, which is only carried along.
        ids: Your own key for each case.
        features: The columns to compare by. By default, a column of embeddings if there is one,
            or else all but the ids, labels and targets.
        categorical: Columns whose values only match or differ, besides those that hold words.
        scale: Divide each column of a table by its range. Arrays and embeddings never are.
        projection: A `Projection` or a callable; without one, the inputs are the features.
        projection_version: Names a callable's behaviour. Without it, each build projects all cases.
        preprocess: What a model needs done to pixels of 0 to 255, here and to queries: `"none"`,
            `"0-1"`, `"imagenet"` or a function of a batch. Required for image files.
        image_size: (height, width), or with channels. By default the model's, or else RGB at
            the first image's size.
        on_error: `"skip"` keeps the row of an unreadable case, but no search finds it.
        distance: `"euclidean"`, `"cosine"`, `"manhattan"`, `"chebyshev"`, a Minkowski power of at
            least 1, or a function from a (1, features) and an (m, features) array to m distances.
        shard_rows: Cases in a shard, the unit of reprojection. By default, up to 32 MiB of them.
        allow_shrink: Accept a source that has lost over half its cases, or all of them.
        client: A `distributed.Client` to work on; by default, this process's threads.
        device: `"cpu"`, `"cuda"`, or `"auto"`, which searches on the GPU of a Dask-CUDA worker.
    """
    given, recipe = _prepare(SimpleNamespace(**locals()))
    runner, storage = given.runner, open_storage(store)
    manifest, counts, opened = build(runner, storage, recipe)
    in_memory = None if opened.locations else opened
    return Index(given, Catalog(storage, manifest), in_memory, counts)


def plan_index(source: Any, store: Location, **options: Any) -> Forecast:
    """What `build_index` would project and need, given the same arguments. Writes nothing."""
    call = inspect.signature(build_index).bind(source, store, **options)
    call.apply_defaults()
    given, recipe = _prepare(SimpleNamespace(**call.arguments))
    runner, storage = given.runner, open_storage(store)
    return forecast(runner, storage, recipe, plan_build(runner, storage, recipe), read=True)


def open_index(
    store: Location,
    *,
    version: int | None = None,
    projection: Any = None,
    preprocess: Any = None,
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
        preprocess: The function that it was built with, if any; its model is then needed too.
        distance: The callable that it was built with, if any.
        source: Where `Index.cases` finds the cases, if they were an array or have moved.
        client: A `distributed.Client` to search on; by default, this process's threads.
        device: As for `build_index`.
    """
    storage = open_storage(store)
    catalog = Catalog(storage, versions.open_manifest(storage, version))
    if (stored := catalog.contents.projection) and projection is not None:
        preprocess = preprocess or stored.preprocess
    given = _given(client, GivenProjection.of(projection, None, device, preprocess), distance)
    if projection is not None:
        require_same_projection(storage, catalog.contents.projection, given.projection)
    if distance is not None and distance_name(distance) != catalog.contents.distance:
        raise InvalidInput(
            f"This index measures by {catalog.contents.distance}; to change that, build it again."
        )
    cases = None if source is None else reopen_source(catalog.contents, source)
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


def _prepare(call: SimpleNamespace) -> tuple[Given, Recipe]:
    """`call` holds the arguments of `build_index`."""
    require_choice("on_error", call.on_error, ("raise", "skip"))
    roles, columns = sort_columns(targets=call.targets, labels=call.labels, ids=call.ids)
    projection = GivenProjection.of(
        call.projection, call.projection_version, call.device, call.preprocess
    )
    reading = Reading(
        roles,
        _column_names("features", call.features),
        _column_names("categorical", call.categorical),
        image_shape(call.image_size, projection.input_shape),
        skip_errors=call.on_error == "skip",
        for_model=call.projection is not None,
    )
    recipe = Recipe(
        call.source,
        reading,
        columns,
        projection,
        distance_name(call.distance),
        call.shard_rows,
        call.allow_shrink,
        bool(call.scale),
    )
    return _given(call.client, projection, call.distance), recipe


def _column_names(argument: str, names: Any) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) else () if names is None else names
    if not (isinstance(listed, Collection) and all(isinstance(n, str | int) for n in listed)):
        raise InvalidInput(f"{argument} must be a list of column names, not {names!r}.")
    return tuple(dict.fromkeys(str(name).strip() for name in listed))


def _given(client: Any, projection: GivenProjection, distance: Any) -> Given:
    runner = runner_for(client)
    require_device(runner, projection.device)
    return Given(runner, projection, distance if callable(distance) else None)
