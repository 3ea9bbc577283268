"""Listing the source, counting what its files hold, and settling the schema from that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from kleor_dist.arrays import spans
from kleor_dist.build.request import BuildRequest
from kleor_dist.errors import InvalidInput, NotFound
from kleor_dist.execution.runners import Runner, run_all
from kleor_dist.models.classifiers.estimators import Estimator
from kleor_dist.schema import inference
from kleor_dist.schema.given import given_batch
from kleor_dist.schema.profiles import Profile, merge, profile_of
from kleor_dist.schema.ranges import with_weights
from kleor_dist.schema.reading import Reading, require_name
from kleor_dist.schema.records import FrameColumn, Schema
from kleor_dist.sources import open_source
from kleor_dist.sources.base import Source, Survey
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Contents

_FILES_PER_TASK, _LEAST_TASKS = 256, 16
_LISTED_COLUMNS = 10


def list_source(storage: Storage, source: Source, base: Contents | None) -> dict[str, str]:
    try:
        return source.list()
    except NotFound:
        # The places that were indexed have been emptied. Any other is more likely mistyped.
        indexed = base and source.locations == base.source
        reading = Reading(format=source.reading.format)
        if indexed and not any(_has_files(storage, each, reading) for each in source.locations):
            return {}
        raise


def _has_files(storage: Storage, location: str, reading: Reading) -> bool:
    try:
        return bool(open_source(location, reading, storage.url).list())
    except NotFound:
        return False


class SourceFiles:
    """What the listed files hold. A `known` one is surveyed only if it must be read."""

    def __init__(
        self,
        runner: Runner,
        source: Source,
        fingerprints: dict[str, str],
        known: dict[str, Profile],
    ) -> None:
        self._runner, self._surveys = runner, dict[str, Survey]()
        self.source, self.fingerprints, self.known = source, fingerprints, known
        found = self.surveys([file for file in fingerprints if file not in known])
        self.surveyed_rows = sum(survey.rows for survey in found.values())
        self.profiles = {  # of those that have any cases
            file: known[file] if file in known else found[file].profile
            for file in fingerprints
            if file in known or found[file].rows
        }

    @property
    def first(self) -> str:
        return next(iter(self.profiles))

    def surveys(self, files: Sequence[str]) -> dict[str, Survey]:
        new = [file for file in files if file not in self._surveys]
        self._surveys |= _survey_files(self._runner, self.source, new)
        return {file: self._surveys[file] for file in files}


def _survey_files(runner: Runner, source: Source, files: Sequence[str]) -> dict[str, Survey]:
    if not source.surveys_on_workers:
        return dict(zip(files, _survey_all(source.survey, files), strict=True))
    # A task costs more than opening a small file does.
    batches = spans(len(files), max(1, min(_FILES_PER_TASK, len(files) // _LEAST_TASKS)))
    tasks = [partial(_survey_all, source.survey, files[batch]) for batch in batches]
    found = run_all(runner, tasks, "Surveying", "files", [b.stop - b.start for b in batches])
    return dict(zip(files, (survey for surveys in found for survey in surveys), strict=True))


def _survey_all(survey: Callable[[str], Survey], files: Sequence[str]) -> list[Survey]:
    """Equal profiles become one object, of which a source of many small files has few."""
    surveys, last = [], Profile()
    for found in map(survey, files):
        last = last if found.profile == last else found.profile
        surveys.append(found._replace(profile=last))
    return surveys


def settle_schema(request: BuildRequest, profiles: Mapping[str, Profile]) -> tuple[Schema, Profile]:
    """And the profile of the whole source. `profiles` has that of each file with any cases."""
    options, reading = request.options, request.reading
    given = profile_of(given_batch(request.given_roles, ""), reading)
    whole = merge([*_worth_merging(profiles.values()), given])
    if not profiles:
        return Schema(), whole
    schema = inference.infer_schema(whole, reading, options["thresholds"] or ())
    inference.require_same_columns(profiles, schema)
    if request.classifier:
        taken = _classifier_columns(request.classifier.estimator, schema, whole, reading)
        schema = _noting_unused_features(replace(schema, classifier_columns=taken))
    scale = options["scale"] and not reading.for_model
    return with_weights(schema, options["weights"] or {}, scale=scale), whole


def _classifier_columns(
    estimator: Estimator, schema: Schema, profile: Profile, reading: Reading
) -> tuple[FrameColumn, ...]:
    """None where it is given the inputs themselves: an array, a column of lists, or texts."""
    if "targets" in schema.roles:
        raise InvalidInput(
            "The classifier gives the cases their classes, so they take no targets. If those are "
            "ground truth, give them as labels (--label)."
        )
    columns = inference.classifier_columns(profile, reading)
    if estimator.columns or (estimator.is_function and schema.columns):
        return columns
    # One that was fitted on an array takes the features, in their order.
    by_name = {column.name: column for column in columns}
    return tuple(by_name[require_name(name, by_name, "The table")] for name in schema.names)


def _noting_unused_features(schema: Schema) -> Schema:
    """A table that a model was trained on usually has the outcome, which is no feature."""
    taken = schema.classifier_features
    unused = [name for position, name in enumerate(schema.names) if position not in taken]
    if not (schema.classifier_columns and unused):
        return schema
    note = (
        f"distances count {', '.join(unused[:_LISTED_COLUMNS])}"
        f"{' and more' * (len(unused) > _LISTED_COLUMNS)}, which the classifier does not take; "
        "name an outcome in labels (--label), and any other that should not count in metadata "
        "(--metadata)"
    )
    return replace(schema, notes=(*schema.notes, note))


def _worth_merging(profiles: Iterable[Profile]) -> Iterable[Profile]:
    """Only columns have counts, so any other profile adds nothing the second time."""
    distinct: dict[Any, Profile] = {}
    for number, profile in enumerate(profiles):
        distinct[number if profile.columns else (id(profile),)] = profile
    return distinct.values()
