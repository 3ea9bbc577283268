"""A build from top to bottom: request, plan, ingest, assemble, pack, commit."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from kleor_dist.build import settings
from kleor_dist.build.assemble import assemble
from kleor_dist.build.commit import commit
from kleor_dist.build.forecast import Forecast, forecast, require_room
from kleor_dist.build.ingest import Ingest, Ingested, run_on_parts
from kleor_dist.build.pack import Packer
from kleor_dist.build.plan import Plan, StoreState, plan_build
from kleor_dist.build.request import BuildRequest
from kleor_dist.errors import DamagedStore, NoSuchColumn
from kleor_dist.execution.runners import Runner
from kleor_dist.log import log
from kleor_dist.models.stored import store_projection, stored_projector
from kleor_dist.schema.layouts import relaid_columns
from kleor_dist.sources.base import Source
from kleor_dist.sources.files import FileSource
from kleor_dist.store import versions
from kleor_dist.store.damage import settle_damage
from kleor_dist.store.fs import Storage
from kleor_dist.store.fs.disk import Disk
from kleor_dist.store.fs.permissions import narrow_to_readers
from kleor_dist.store.leases import require_atomic_create, writing
from kleor_dist.store.manifest import BuildReport, Contents, Manifest, StoredProjection

Place = tuple[str, int]  # a shard's file and offset
_LISTED_FILES = 20
_MOST_PARTS_IN_A_TASK = 16
_ROWS_QUICKLY_READ = 1000


class Built(NamedTuple):
    manifest: Manifest
    report: BuildReport  # of this run, which may have had nothing to commit
    source: Source
    request: BuildRequest


def dry_run(
    runner: Runner, storage: Storage, cases: Any, given: Mapping[str, Any], device: str
) -> Forecast:
    store = StoreState.read(storage)
    request = BuildRequest.of(cases, given, storage, store.base, device)
    with _naming_inherited(request):
        return forecast(
            runner, storage, request, plan_build(runner, storage, request, store), read=True
        )


def build(
    runner: Runner, storage: Storage, cases: Any, given: Mapping[str, Any], device: str
) -> Built:
    store = StoreState.read(storage)
    request = BuildRequest.of(cases, given, storage, store.base, device)
    projected: dict[Place, str] = {}  # on which device
    damage_met: set[str] = set()
    while True:
        try:
            with _naming_inherited(request):
                plan = plan_build(runner, storage, request, store)
            if built := _attempt(runner, storage, request, plan, projected):
                return built
            log.info("%s changed during the build; listing the source again", storage.url)
        except DamagedStore as error:
            # The next plan sees the note that this left, or the version that replaced a freed one.
            if str(error) in damage_met:
                raise
            damage_met.add(str(error))
            log.warning("Starting again, to repair this: %s", error)
        store = StoreState.read(storage)


def _attempt(
    runner: Runner, storage: Storage, request: BuildRequest, plan: Plan, projected: dict[Place, str]
) -> Built | None:
    """None if another writer came first, or `gc` may have. Adds to `projected` what it projects."""
    require_room(runner, storage, request, plan)
    _prepare_store(storage, request, plan)
    with writing(storage) as lease:
        projection = plan.projection
        if plan.sample:
            projection = store_projection(storage, request.projection, plan.sample, projection)
        if plan.classifier:
            plan.classifier.sample.write(storage)
        ingested = _ingest(runner, storage, request, plan, projection)
        projected |= {(shard.file, shard.offset): device for shard, device in ingested if device}
        contents = assemble(storage, request, plan, projection, [each.shard for each in ingested])
        kept, built = Packer.of(storage, contents).update(runner, contents.shards, plan.partitions)
        contents = replace(contents, partitions=(*kept, *built))
        report = _report(plan, contents, projected, len(built))
        manifest = commit(storage, plan.store, contents, report) if lease.unbroken else None
        if manifest is None:
            return None
        settle_damage(storage, manifest, plan.store.listing, plan.store.lost)
    return Built(manifest, report, plan.source, request)


def _prepare_store(storage: Storage, request: BuildRequest, plan: Plan) -> None:
    is_new = plan.store.next_version == 1
    if is_new and isinstance(storage, Disk) and isinstance(plan.source, FileSource):
        storage.make_folder()
        paths = plan.source.local_paths()
        narrow_to_readers(storage.url, paths and [*paths, *request.local_role_files])
    versions.ensure_groups(storage)
    if is_new or sum(part.extent.rows for part in plan.parts) > _ROWS_QUICKLY_READ:
        require_atomic_create(storage)


def _ingest(
    runner: Runner,
    storage: Storage,
    request: BuildRequest,
    plan: Plan,
    projection: StoredProjection | None,
) -> list[Ingested]:
    runner.check(storage)
    if not plan.parts:
        return []
    log.info("Reading %d cases", sum(part.extent.rows for part in plan.parts))
    is_model = request.projection.takes is not None
    tasks = dataclasses.replace(
        Ingest.of(request, storage, plan.schema, plan.source.reading, plan.projection_key),
        projector=stored_projector(storage, projection, request.projection),
        output=projection.output if projection and is_model else None,
    )
    if request.classifier and plan.classifier:
        record = plan.classifier.record
        classifier = request.classifier.as_recorded(record)
        tasks = dataclasses.replace(tasks, classifier=classifier, classifier_output=record.output)
    together = _parts_in_a_task(runner, len(plan.parts)) if is_model else 1
    results = run_on_parts(runner, tasks.ingest, plan.parts, "Projecting", together)
    if isinstance(plan.source, FileSource):
        plan.source.require_unchanged({part.extent.file for part in plan.parts})
    return [each for result in results for each in result]


def _parts_in_a_task(runner: Runner, parts: int) -> int:
    """A worker with one thread, as a card's is, overlaps its steps only within a task."""
    workers = runner.workers()
    if any(worker.threads > 1 for worker in workers):
        return 1
    return max(1, min(_MOST_PARTS_IN_A_TASK, parts // (2 * len(workers))))


def _report(plan: Plan, contents: Contents, projected: dict[Place, str], built: int) -> BuildReport:
    base, strays = plan.store.base, plan.source.passed_over
    count = sum((shard.file, shard.offset) in projected for shard in contents.shards)
    is_retrained = bool(plan.classifier and plan.classifier.is_retrained)
    passed_over = dict(islice(sorted(strays.items()), _LISTED_FILES))
    if more := len(strays) - len(passed_over):
        passed_over[f"{more:,} more"] = "likewise"
    return BuildReport(
        shards_projected=count,
        shards_reused=len(contents.shards) - count,
        partitions_built=built,
        projected_on=tuple(sorted(set(projected.values()))),
        rescaled_columns=_rescaled_columns(base, contents) if base else (),
        changed_settings=settings.changes(base, contents, is_retrained=is_retrained)
        if base
        else (),
        passed_over=passed_over,
    )


def _rescaled_columns(old: Contents, new: Contents) -> tuple[str, ...]:
    if not (
        old.searches_columns and new.searches_columns and old.schema.scaled == new.schema.scaled
    ):
        return ()
    return relaid_columns(old.schema, new.schema)


@contextmanager
def _naming_inherited(request: BuildRequest) -> Iterator[None]:
    """A column that the user did not name this time would be a puzzle."""
    try:
        yield
    except NoSuchColumn as error:
        if not request.inherited:
            raise
        kept = ", ".join(request.inherited)
        raise NoSuchColumn(
            f"{error} The last build's {kept} still hold. Clear one by giving it None ('' on the "
            f"command line), or {settings.RESET}."
        ) from None
