"""Building, opening and looking after an index."""

from functools import partial
from typing import Any, Unpack

from kleor_dist.build.forecast import Forecast
from kleor_dist.build.options import BuildOptions
from kleor_dist.build.run import build, dry_run
from kleor_dist.difference import Difference
from kleor_dist.errors import InvalidInput
from kleor_dist.execution import runner_for
from kleor_dist.execution.runners import Runner, run_all
from kleor_dist.index import Index
from kleor_dist.kernels.distance_names import distance_name
from kleor_dist.models.base import ModelOptions
from kleor_dist.models.classifiers.stored import GivenClassifier, require_same_classifier
from kleor_dist.models.given import GivenProjection
from kleor_dist.models.stored import recorded_options, require_same_projection
from kleor_dist.options import takes
from kleor_dist.query.fetching import reopen_source
from kleor_dist.query.run import Runtime
from kleor_dist.query.scheduling import require_device
from kleor_dist.store import upkeep, versions
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.damage import verify_store
from kleor_dist.store.fs import Location, open_store
from kleor_dist.store.summary import log_surprises


@takes(BuildOptions)
def build_index(
    source: Any,
    store: Location,
    *,
    client: Any = None,
    device: str = "auto",
    **options: Unpack[BuildOptions],
) -> Index:
    """Make the store match the source: the first call builds, and later calls update.

    An option that is left out keeps its value from the last build; to clear one, give None.

    Args:
        source: An array, a data frame, or a list of dicts, sentences or images; a PyTorch or
            Hugging Face dataset; a `ShardedSource`; or a file, a folder, a glob pattern or a list
            of these, perhaps as `Files`.
        store: A path or `s3://` URL that is free or holds an earlier build.
        client: A `distributed.Client` to work on; by default, this process's threads.
        device: `"cpu"`, `"cuda"`, or `"auto"`, which searches on the GPU of a Dask-CUDA worker.
        {options}

    Returns:
        The current version. Its `info()` tells what the data was taken to mean.

    Raises:
        InvalidInput: An option or a value cannot be used or is ambiguous; or the last build was
            given values or a callable, and this one is not.
        ModelError: The model, its transform or the classifier raised an exception.
        NotFound: The source has no files.
        SourceChanged: It has lost over half its cases, or changed while it was being read.
        UnsupportedStore: The path holds something else.
        StorageError: The store cannot be written, or would not fit.

    Example:
        >>> table = pd.DataFrame({"age": [30, None, 52], "ok": ["no", "no", "yes"]})
        >>> kd.build_index(table, "ages.zarr", targets="ok").info()["missing_values"]
        {'age': 1}
    """
    runner, storage = _runner(client, device), open_store(store)
    manifest, report, opened, request = build(runner, storage, source, options, device)
    catalog, distance = Catalog(storage, manifest), request.options["distance"]
    log_surprises(catalog, report)
    runtime = Runtime(
        runner, request.projection, distance if callable(distance) else None, request.classifier
    )
    # Files can be found again, and without a projection the store has the cases.
    kept = opened if request.projection.projects and not opened.locations else None
    return Index(runtime, catalog, kept, report)


@takes(BuildOptions)
def plan_index(
    source: Any,
    store: Location,
    *,
    client: Any = None,
    device: str = "auto",
    **options: Unpack[BuildOptions],
) -> Forecast:
    """Work out what `build_index` would do with the same arguments. Writes nothing.

    Returns:
        The files, shards and rows that it would project, and the bytes and files that it needs.

    Raises:
        KleorError: As `build_index`, for all that shows before the cases are stored.

    Example:
        >>> kd.plan_index(loans, "another.zarr", targets="decision").rows_to_project
        4
    """
    return dry_run(_runner(client, device), open_store(store), source, options, device)


def open_index(
    store: Location,
    *,
    version: int | None = None,
    projection: Any = None,
    preprocess: Any = None,
    distance: Any = None,
    classifier: Any = None,
    source: Any = None,
    client: Any = None,
    device: str = "auto",
) -> Index:
    """Open the current version of a store, or an older one.

    Args:
        store: Its path or `s3://` URL.
        version: The number of a version that it keeps.
        projection: The callable that it was built with. The store holds a Keras model, and
            names a pretrained one.
        preprocess: The function that it was built with, if any; its model is then needed too.
        distance: The callable that it was built with, if any.
        classifier: The one that it was built with, or its joblib file, to predict the queries'
            classes. It is checked against a sample.
        source: Where `Index.cases` finds the cases, if they were an array or have moved.
        client: A `distributed.Client` to search on; by default, this process's threads.
        device: As for `build_index`.

    Returns:
        That version, which stays open while later builds make others.

    Raises:
        NotFound: There is no such store or version.
        UnsupportedStore: The path holds something else, or a store of a newer format.
        InvalidInput: The projection, classifier or distance is not the one that it was built with.

    Example:
        >>> kd.open_index("loans.zarr").columns
        ('income',)
    """
    storage = open_store(store)
    catalog = Catalog(storage, versions.open_manifest(storage, version))
    contents, runner = catalog.contents, _runner(client, device)
    options = (
        ModelOptions(device)
        if projection is None
        else recorded_options(contents.projection, device)
    )
    given = GivenProjection.of(
        projection, None, options._replace(preprocess=preprocess or options.preprocess)
    )
    if projection is not None:
        require_same_projection(storage, contents, given)
    if predictor := GivenClassifier.of(classifier):
        require_same_classifier(storage, contents, predictor)
    if distance is not None and distance_name(distance) != catalog.contents.distance:
        raise InvalidInput(
            f"This index measures by {catalog.contents.distance}; to change that, build it again."
        )
    cases = None if source is None else reopen_source(catalog.contents, source)
    runtime = Runtime(runner, given, distance if callable(distance) else None, predictor)
    return Index(runtime, catalog, cases)


def diff(store: Location, before: int, after: int) -> Difference:
    """Compare two versions of a store, case by case.

    Returns:
        The cases that were added, removed or relabelled, those whose class flipped, and the
        settings that changed.

    Raises:
        NotFound: The store never had one of the versions, or `gc` has freed it.

    Example:
        >>> _ = kd.build_index(loans[:3], "loans.zarr")
        >>> kd.diff("loans.zarr", 1, 2)
        <Difference from version 1 to 2: 0 added, 1 removed, 0 relabelled, 0 flipped>
    """
    storage = open_store(store)
    return Difference(
        *(Catalog(storage, versions.open_manifest(storage, n)) for n in (before, after))
    )


def restore(store: Location, version: int) -> int:
    """Make an old version current again, with its settings.

    Returns:
        The new number that it has.

    Raises:
        NotFound: The store never had that version, or `gc` has freed it.
        DamagedStore: One of its files is missing or short.

    Example:
        >>> kd.build_index(loans[:3], "loans.zarr").version
        2
        >>> kd.restore("loans.zarr", 1)
        3
    """
    return upkeep.restore_version(open_store(store), version).version


def gc(store: Location, *, keep_days: float = upkeep.KEEP_DAYS) -> upkeep.Collected:
    """Free the versions that were superseded over `keep_days` ago, and what only they need.

    Returns:
        The versions, files and bytes that it freed; or `postponed`, if a build is running.

    Raises:
        NotFound: There is no such store.
        InvalidInput: `keep_days` is negative.

    Example:
        >>> _ = kd.build_index(loans[:3], "loans.zarr")
        >>> kd.gc("loans.zarr", keep_days=0).versions
        (1,)
    """
    return upkeep.collect_garbage(open_store(store), keep_days)


def verify(store: Location, *, version: int | None = None, client: Any = None) -> int:
    """Read every byte of one version, or of all that are kept.

    Returns:
        The number of files.

    Raises:
        DamagedStore: Names the damaged files, which the next build repairs.
        NotFound: There is no such store or version.

    Example:
        >>> kd.verify("loans.zarr") > 0
        True
    """
    runner, storage = runner_for(client), open_store(store)
    versions.require_history(storage, version)
    runner.check(storage)
    run = partial(run_all, runner, description="Verifying", unit="batches")
    return verify_store(storage, version, run)


def _runner(client: Any, device: str) -> Runner:
    runner = runner_for(client)
    require_device(runner, device)
    return runner
