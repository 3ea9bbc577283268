"""Trying the projection and the classifier on the first cases, before any long work."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from kleor_dist.build.ingest import Ingest, PlannedPart, run_on_parts
from kleor_dist.build.request import BuildRequest
from kleor_dist.execution.runners import Runner
from kleor_dist.models.base import Projector
from kleor_dist.models.classifiers.predicting import Classifier
from kleor_dist.models.classifiers.stored import TRIAL_ROWS, ClassifierSample
from kleor_dist.models.stored import SAMPLE_ROWS, Sample


class Trials(NamedTuple):
    runner: Runner
    request: BuildRequest
    ingest: Ingest
    first_part: Callable[[], PlannedPart]  # Finding it may take a survey of its file.

    def of_projection(self) -> Sample:
        given = self.request.projection
        task = partial(_project, self.ingest, given.projector(), is_model=given.takes is not None)
        return self._run(task, "Trying the projection")

    def of_classifier(self, classifier: Classifier) -> ClassifierSample:
        return self._run(partial(_classify, self.ingest, classifier), "Trying the classifier")

    def _run[Tried](self, task: Callable[[PlannedPart], Tried], description: str) -> Tried:
        return run_on_parts(self.runner, task, [self.first_part()], description)[0]


def _project(ingest: Ingest, projector: Projector, part: PlannedPart, *, is_model: bool) -> Sample:
    batch = ingest.first_rows(SAMPLE_ROWS, part)
    targets = ingest.targets_for(batch)
    return Sample.take(projector, batch.inputs, targets, batch.origin, is_model=is_model)


def _classify(ingest: Ingest, classifier: Classifier, part: PlannedPart) -> ClassifierSample:
    batch, schema = ingest.first_rows(TRIAL_ROWS, part), ingest.schema
    stored = {*schema.input_names, *(column.name for column in schema.metadata)}
    return ClassifierSample.take(
        classifier, batch.for_classifier, batch.origin, schema.thresholds, stored
    )
