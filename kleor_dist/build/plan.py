"""Working out what a build has to do, without writing anything."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from kleor_dist.build.ingest import Ingest, PlannedPart
from kleor_dist.build.inputs import require_usable_images
from kleor_dist.build.request import BuildRequest
from kleor_dist.build.survey import SourceFiles, list_source, settle_schema
from kleor_dist.build.trials import Trials
from kleor_dist.errors import InvalidInput, SourceChanged
from kleor_dist.execution.runners import Runner
from kleor_dist.kernels.distance_names import CALLABLE
from kleor_dist.models.classifiers.predicting import Classifier
from kleor_dist.models.classifiers.stored import (
    ClassifierSample,
    GivenClassifier,
    is_same_classifier,
)
from kleor_dist.models.outputs import require_clear
from kleor_dist.models.stored import Sample, require_same_projection
from kleor_dist.schema.encoding import encode_given
from kleor_dist.schema.features import metric_of
from kleor_dist.schema.given import given_batch
from kleor_dist.schema.profiles import Profile
from kleor_dist.schema.records import Schema
from kleor_dist.sources.base import Part, ShardSize, Source
from kleor_dist.store import versions
from kleor_dist.store.damage import lost_files
from kleor_dist.store.fs import FileInfo, Storage
from kleor_dist.store.manifest import (
    Contents,
    Manifest,
    Shard,
    StoredClassifier,
    StoredPartition,
    StoredProjection,
)
from kleor_dist.store.receipts import NO_PROJECTION
from kleor_dist.store.reruns import last_run, with_fingerprints


class StoreState(NamedTuple):
    """The store as a build finds it."""

    next_version: int
    manifest: Manifest | None  # the current version, or the newest whose manifest is intact
    listing: dict[str, FileInfo]
    lost: set[str]  # missing or damaged: files of that version, and later manifests

    @classmethod
    def read(cls, storage: Storage) -> "StoreState":
        versions.require_store_or_nothing(storage)
        latest, base = versions.newest_intact(storage)
        listing = storage.walk()
        lost = lost_files(storage, base.files, listing) if base else set()
        lost.update(map(versions.manifest_path, range(base.version + 1 if base else 1, latest + 1)))
        return cls(latest + 1, base, listing, lost)

    @property
    def base(self) -> Contents | None:
        return self.manifest.contents if self.manifest else None

    def has_whole(
        self, holder: Shard | StoredPartition | StoredProjection | StoredClassifier
    ) -> bool:
        return not (self.lost and any(file.path in self.lost for file in holder.files))


class PlannedClassifier(NamedTuple):
    record: StoredClassifier
    sample: ClassifierSample
    is_retrained: bool  # It answers the last build's sample differently.


@dataclass(frozen=True)
class Plan:
    store: StoreState
    source: Source
    profiles: dict[str, Profile]  # by file
    profile: Profile  # of them all
    schema: Schema  # without ranges, categories and classes
    given_roles: dict[str, Any]  # encoded
    unchanged: list[Shard]
    partitions: list[StoredPartition]  # those of the base that could be kept
    parts: list[PlannedPart]  # to be read
    projection: StoredProjection | None  # the base's, if it still serves
    sample: Sample | None  # of a projection that the store lacks, or whose sample may have left
    projection_key: str
    feature_bytes: int  # of one projected case; 0 without a projection
    classifier: PlannedClassifier | None

    @property
    def has_new_projection(self) -> bool:
        return self.sample is not None and self.projection is None


def plan_build(runner: Runner, storage: Storage, request: BuildRequest, store: StoreState) -> Plan:
    """`store` is read before the source, so that a commit never rests on an older listing."""
    base = store.base
    source = request.open_source(storage, base)
    asked, fingerprints = source.reading, list_source(storage, source, base)
    if fingerprints and source.reading.image_shape:
        require_usable_images(source.reading, asked, request.projection)

    # Only the files that have changed are surveyed: the store has the others' profiles.
    earlier = _shards_of_same_files(storage, store, source, fingerprints)
    files = SourceFiles(runner, source, fingerprints, _known_profiles(base, earlier))
    rows = sum(shard.rows for file in files.known for shard in earlier[file])
    _require_most_rows(base, request, rows + files.surveyed_rows)
    schema, profile = settle_schema(request, files.profiles)
    _require_usable_distance(request, schema)
    given = encode_given(
        given_batch(request.given_roles if files.profiles else {}, "The cases"), schema
    )
    splitter = _Splitter(files, schema, request, given)

    earlier = _with_usable_features(store, request, schema, earlier)
    is_alike = (
        base
        and base.shard_rows == request.options["shard_rows"]
        and schema.encodes_like(base.schema)
    )
    unchanged = {file: earlier[file] for file in files.known if is_alike and file in earlier}

    trials = Trials(
        runner, request, Ingest.of(request, storage, schema, source.reading), splitter.first_part
    )
    projection, sample, classifier = _usable_projection(storage, store, request), None, None
    if not files.profiles:
        projection = projection and projection.without_sample()
    elif request.projection.projects and _needs_sample(base, projection, files.first, unchanged):
        sample = trials.of_projection()
    if sample and projection and sample.revised != projection.revised:
        projection, earlier, unchanged = None, {}, {}
    output = sample.output if sample else projection and projection.output
    if output and files.profiles and not (request.classifier or "targets" in schema.roles):
        require_clear(output, schema.thresholds)
    if request.classifier and files.profiles:
        classifier = _plan_classifier(storage, store, request.classifier, trials)
    if not _keeps_classes(base, classifier):
        unchanged = {}

    feature_bytes = (
        sample.features[0].nbytes if sample else projection.row_bytes if projection else 0
    )
    size = ShardSize(request.options["shard_rows"], feature_bytes)
    parts = splitter.split(
        size, [file for file in files.profiles if file not in unchanged], earlier
    )
    shards = [shard for each in unchanged.values() for shard in each]
    _require_one_shape(shards, parts)
    revised = sample.revised if sample else bool(projection and projection.revised)
    return Plan(
        store=store,
        source=source,
        profiles=files.profiles,
        profile=profile,
        schema=schema,
        given_roles=given,
        unchanged=shards,
        partitions=_usable_partitions(store, request),
        parts=parts,
        projection=projection,
        sample=sample,
        projection_key=replace(record, revised=revised).key
        if (record := request.projection.record)
        else NO_PROJECTION,
        feature_bytes=feature_bytes,
        classifier=classifier,
    )


def _plan_classifier(
    storage: Storage, store: StoreState, given: GivenClassifier, trials: Trials
) -> PlannedClassifier:
    base, chosen = store.base, trials.request.options["output"]
    sample = trials.of_classifier(Classifier(given.estimator, chosen))
    checkable = base and base.classifier and store.has_whole(base.classifier)
    is_same = base and checkable and is_same_classifier(storage, base, given)
    return PlannedClassifier(sample.record(given, chosen), sample, is_retrained=not is_same)


def _keeps_classes(base: Contents | None, classifier: PlannedClassifier | None) -> bool:
    """Only a file shows that a classifier is the same throughout, and not just on a sample."""
    old = base.classifier if base else None
    if not (old and classifier):
        return not (old or classifier)
    new = replace(classifier.record, sample=old.sample, sample_answers=old.sample_answers)
    return bool(new.fingerprint) and new == old and not classifier.is_retrained


@dataclass(frozen=True)
class _Splitter:
    files: SourceFiles
    schema: Schema
    request: BuildRequest
    given_roles: dict[str, Any]

    def first_part(self) -> PlannedPart:
        return self.split(ShardSize(), [self.files.first], {})[0]

    def split(
        self, size: ShardSize, names: Sequence[str], earlier: Mapping[str, list[Shard]]
    ) -> list[PlannedPart]:
        """If the projection needs the given targets, all files are read, so rows count from 0."""
        planned, row, files = [], 0, self.files
        for file, survey in files.surveys(names).items():
            shaped = survey.shaped_by(self.schema)
            for part in files.source.split(size, file, files.fingerprints[file], shaped):
                rows, row = slice(row, row + part.extent.rows), row + part.extent.rows
                targets = (
                    self.given_roles["targets"][rows]
                    if self.request.projects_given_targets
                    else None
                )
                planned.append(PlannedPart(part, targets, _within(part, earlier.get(file, ()))))
        return planned


def _within(part: Part, shards: Sequence[Shard]) -> tuple[Shard, ...]:
    return tuple(shard for shard in shards if part.extent.start <= shard.offset < part.extent.stop)


def _shards_of_same_files(
    storage: Storage, store: StoreState, source: Source, fingerprints: Mapping[str, str]
) -> dict[str, list[Shard]]:
    """Of the base's files that have not changed, and are read as they were."""
    if store.manifest is None or store.manifest.contents.reading != source.reading:
        return {}
    touched = last_run(storage, store.manifest).fingerprints
    shards = with_fingerprints(store.manifest.contents, touched).shards
    files = {file: list(group) for file, group in groupby(shards, key=lambda shard: shard.file)}
    return {
        file: own
        for file, own in files.items()
        if own[0].fingerprint and own[0].fingerprint == fingerprints.get(file)
    }


def _known_profiles(base: Contents | None, files: Mapping[str, list[Shard]]) -> dict[str, Profile]:
    profiles = base.profiles if base else {}
    return {file: profiles[own[0].profile] for file, own in files.items() if own[0].profile}


def _with_usable_features(
    store: StoreState, request: BuildRequest, schema: Schema, files: dict[str, list[Shard]]
) -> dict[str, list[Shard]]:
    stored = store.base.projection if store.base else None
    same = (stored.fingerprint if stored else NO_PROJECTION) == request.projection.fingerprint
    cut_anew = store.base is not None and store.base.schema.thresholds != schema.thresholds
    if not same or request.projects_given_targets or (request.projection.uses_targets and cut_anew):
        return {}
    return {file: own for file, own in files.items() if all(map(store.has_whole, own))}


def _usable_partitions(store: StoreState, request: BuildRequest) -> list[StoredPartition]:
    if store.base is None or store.base.distance != request.distance:
        return []
    return list(filter(store.has_whole, store.base.partitions))


def _usable_projection(
    storage: Storage, store: StoreState, request: BuildRequest
) -> StoredProjection | None:
    stored = store.base.projection if store.base else None
    if not (
        store.base
        and stored
        and stored.fingerprint == request.projection.fingerprint
        and store.has_whole(stored)
    ):
        return None
    require_same_projection(storage, store.base, request.projection)
    # The same files may have moved to another folder.
    return (
        replace(stored, pretrained=record.pretrained)
        if (record := request.projection.record)
        else stored
    )


def _needs_sample(
    base: Contents | None,
    projection: StoredProjection | None,
    first: str,
    unchanged: Container[str],
) -> bool:
    """A callable's sample is the source's first cases, so it must not outlast them."""
    if base is None or projection is None or projection.output is None:
        return True
    same_start = first in unchanged and base.shards[0].file == first
    return projection.is_callable and not same_start


def _require_most_rows(base: Contents | None, request: BuildRequest, rows: int) -> None:
    if base and rows < base.rows / 2 and not request.options["allow_shrink"]:
        raise SourceChanged(
            f"The source has shrunk from {base.rows:,} cases to {rows:,}. If that is "
            "meant, and not a dead mount or a moved folder, pass allow_shrink=True "
            "(--allow-shrink)."
        )
    if rows or not base:
        request.require_rows(rows)


def _require_usable_distance(request: BuildRequest, schema: Schema) -> None:
    if schema.columns and not request.projection.projects:
        metric_of(schema, request.distance)
    weighted = [c.name for c in schema.columns if c.is_category and c.weight != 1]
    if weighted and request.distance == CALLABLE:
        raise InvalidInput(
            f"A callable distance gets a code for {weighted[0]!r}, and a code cannot be weighted; "
            "weigh that column in the function."
        )


def _require_one_shape(shards: Sequence[Shard], parts: Sequence[PlannedPart]) -> None:
    files = {shard.input_shape: shard.file for shard in shards}
    files |= {part.extent.input_shape: part.extent.file for part in parts}
    if len(files) > 1:
        found = " but ".join(f"{shape} in {file}" for shape, file in list(files.items())[:2])
        raise InvalidInput(f"All cases must have one shape; they have {found}.")
