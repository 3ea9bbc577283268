"""The tasks that read a part of the source, and turn it into stored shards."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest, spans
from kleor_dist.build.request import BuildRequest
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.pools import overlapped
from kleor_dist.execution.runners import Runner, run_all
from kleor_dist.models.base import Projector, unprojected
from kleor_dist.models.classifiers.predicting import Classifier
from kleor_dist.models.projecting import Features, project, require_readable
from kleor_dist.schema.batches import Batch, ClassKeys, RawBatch
from kleor_dist.schema.checks import NOT_FINITE, not_finite, with_stand_ins
from kleor_dist.schema.encoding import encode
from kleor_dist.schema.keys import classes_of_labels
from kleor_dist.schema.predictions import ModelOutput, Predicted, Scored, predicted
from kleor_dist.schema.ranges import measured
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.records import Schema
from kleor_dist.sources.base import Extent, Part, narrowed
from kleor_dist.sources.images import advice_on_unreadable
from kleor_dist.sources.memory import is_lazy
from kleor_dist.store.frames import write_frame
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Classes, Projected, Shard, StoredArray
from kleor_dist.store.receipts import redeem, shard_receipt, write_receipt
from kleor_dist.store.zarr_arrays import read_array, write_array


class Ingested(NamedTuple):
    shard: Shard
    device: str | None  # that projected it; None if its features were in the store


@dataclass(frozen=True)
class PlannedPart:
    part: Part
    targets: ClassKeys | None  # given apart from the source, if the projection takes them
    earlier: tuple[Shard, ...]  # what the last build made of these rows, if the file is the same

    @property
    def extent(self) -> Extent:
        return self.part.extent


def run_on_parts[Result](
    runner: Runner,
    task: Callable[..., Result],
    parts: Sequence[PlannedPart],
    description: str,
    together: int = 1,
) -> list[Result]:
    """A task is given as many consecutive parts as go `together`."""
    if parts and is_lazy(getattr(parts[0].part, "inputs", None)):
        from dask.delayed import delayed

        return runner.compute(
            [delayed(task, name=None, pure=False, traverse=False)(part) for part in parts]
        )
    groups = [parts[span] for span in spans(len(parts), together)]
    sizes = [sum(part.extent.rows for part in group) for group in groups]
    return run_all(runner, [partial(task, *group) for group in groups], description, "cases", sizes)


@dataclass(frozen=True, kw_only=True)
class Ingest:
    """The tasks of one build. Those that only look need no more than `of` sets."""

    storage: Storage
    schema: Schema
    reading: Reading
    uses_targets: bool
    projection_key: str
    projector: Projector = unprojected
    output: ModelOutput | None = None  # the model's; None if there is none
    classifier: Classifier | None = None
    classifier_output: ModelOutput = ModelOutput()  # noqa: RUF009

    @classmethod
    def of(
        cls,
        request: BuildRequest,
        storage: Storage,
        schema: Schema,
        reading: Reading,
        key: str = "",
    ) -> "Ingest":
        return cls(
            storage=storage,
            schema=schema,
            reading=narrowed(reading, schema),
            uses_targets=request.projection.uses_targets,
            projection_key=key,
        )

    def first_rows(self, count: int, part: PlannedPart) -> Batch:
        """Sound ones, where there are any."""
        batch = next(self._read(part))
        sound = np.delete(np.arange(len(batch)), list(batch.skipped))
        return batch.about(sound[:count] if len(sound) else np.zeros(1, np.intp))

    def targets_for(self, batch: Batch) -> np.ndarray | None:
        """Those on which the batch's features depend."""
        usable = self.uses_targets and batch.targets is not None
        return batch.roles["targets"].for_projection if usable else None

    def unprojected_rows(self, part: PlannedPart) -> list[int]:
        """The row counts of the shards that `ingest` would project. Writes nothing."""
        return [
            len(batch)
            for batch in self._read(part)
            if not self._finished(part, batch, digest(batch.inputs))
        ]

    def ingest(self, *parts: PlannedPart) -> list[Ingested]:
        """One shard is read while another is stored. Only a model makes storing the slower half."""
        raws = ((part, raw) for part in parts for raw in part.part.read(self.reading))
        if self.output is None:
            return list(
                overlapped(lambda each: self._ingest(each[0], self._encode(*each)), raws, 2)
            )
        batches = ((part, self._encode(part, raw)) for part, raw in raws)
        return list(overlapped(lambda each: self._ingest(*each), batches))

    def _read(self, part: PlannedPart) -> Iterator[Batch]:
        return (self._encode(part, raw) for raw in part.part.read(self.reading))

    def _encode(self, part: PlannedPart, raw: RawBatch) -> Batch:
        batch = encode(raw, self.schema, self.reading)
        skipped, targets = batch.skipped, batch.targets
        # In a table, NaN is a missing value.
        if self.reading.skip_errors and not batch.columns:
            rows = np.flatnonzero(not_finite(batch.inputs)).tolist()
            skipped = {**dict.fromkeys(rows, NOT_FINITE), **skipped}
        if part.targets is not None:
            start = raw.origin.offset - part.extent.start
            targets = part.targets[start : start + raw.rows]
        inputs = with_stand_ins(batch.inputs, skipped)
        return dataclasses.replace(batch, inputs=inputs, skipped=skipped, targets=targets)

    def _ingest(self, part: PlannedPart, batch: Batch) -> Ingested:
        input_digest, device = digest(batch.inputs), None
        if not (projected := self._finished(part, batch, input_digest)):
            projected, device = self._project(batch)
            write_receipt(self.storage, self._receipt(batch, input_digest), projected)
        roles, found = batch.roles, self._predicted(batch, projected)
        if found and (self.classifier or self.schema.thresholds):
            roles["targets"] = found.classes
        elif not found and self._labels_are_classes(batch):
            roles["targets"] = self._label_classes(batch)
        confidence = found.confidence if found else None
        eligible = np.delete(batch.inputs, list(batch.skipped), 0) if batch.columns else None
        as_pictures = self.reading.model_decodes and self.reading.image_shape
        shard = Shard(
            file=part.extent.file,
            fingerprint=part.extent.fingerprint,
            offset=batch.origin.offset,
            input_shape=as_pictures or batch.inputs.shape[1:],
            input_dtype=np.dtype(np.uint8).str if as_pictures else batch.inputs.dtype.str,
            input_digest=input_digest,
            projected=projected,
            projected_from=self._with_targets(batch, input_digest),
            confidence=None
            if confidence is None
            else write_array(self.storage, "targets", confidence),
            metadata=tuple(write_array(self.storage, "labels", v) for v in batch.metadata.values()),
            columns=() if eligible is None else measured(batch.columns, eligible),
            skipped=tuple(sorted({**dict(projected.unreadable), **batch.skipped}.items())),
            images=self._write_image_keys(batch),
            frame=self._write_frame(batch),
        )
        return Ingested(with_roles(self.storage, shard, roles), device)

    def _predicted(self, batch: Batch, projected: Projected) -> Predicted | None:
        """None if the classes are given, or nothing predicts them."""
        thresholds = self.schema.thresholds
        if self.classifier:
            if batch.skipped:  # As its inputs do, a skipped row's frame takes a sound row's place.
                batch = batch.about(
                    with_stand_ins(np.arange(len(batch)), batch.skipped) % len(batch)
                )
            inputs, output = batch.for_classifier, self.classifier_output
            return self.classifier.predict(inputs, batch.origin, output, thresholds)
        if "targets" in self.schema.roles or self.output is None:
            return None
        read = partial(read_array, self.storage)
        classes = projected.predictions
        scores = projected.scores
        kept = Scored(
            ClassKeys(read(classes.keys), classes.count) if classes else None,
            read(scores) if scores else None,
        )
        return predicted(self.output, kept, thresholds)

    def _labels_are_classes(self, batch: Batch) -> bool:
        """Where nothing else gives them: of images, and under a model that has no head."""
        serves = bool(batch.images) or self.output is not None
        serves &= not self.schema.partly_labelled
        return serves and batch.labels is not None and "targets" not in self.schema.roles

    def _label_classes(self, batch: Batch) -> ClassKeys:
        if (lacking := np.flatnonzero(np.ma.getmaskarray(batch.roles["labels"]))).size:
            if batch.images and not batch.images[0].isdecimal():
                raise InvalidInput(
                    f"{batch.origin.name}, {batch.images[lacking[0]]} has none of the labels that "
                    "other images have; put each image in the sub-folder of its class."
                )
            raise InvalidInput(
                f"{batch.origin.name}, row {batch.origin.offset + lacking[0]} has no label, and "
                "the model predicts no class in its place; label or remove it, or give targets."
            )
        return classes_of_labels(batch.roles["labels"], self.schema.roles["labels"], batch.origin)

    def _write_image_keys(self, batch: Batch) -> StoredArray | None:
        if not (batch.images and self.reading.for_model):
            return None  # The features are the images.
        pairs = zip(batch.inputs, batch.images, strict=True)
        keys = [f"{digest(image)} {name}" for image, name in pairs]
        return write_array(self.storage, "ids", np.array(keys))

    def _write_frame(self, batch: Batch) -> StoredArray | None:
        if not (self.classifier and self.schema.columns):
            return None
        names = self.schema.classifier_features.values()
        return write_frame(self.storage, batch.frame[[n for n in names if n in batch.frame]])

    def _finished(self, part: PlannedPart, batch: Batch, input_digest: str) -> Projected | None:
        receipt = redeem(self.storage, self._receipt(batch, input_digest), Projected)
        same = (
            s
            for s in part.earlier
            if (s.offset, s.input_digest) == (batch.origin.offset, input_digest)
        )
        found = receipt or next((shard.projected for shard in same), None)
        if found is None or (found.unreadable and not self.reading.skip_errors):
            return None
        # Format 1 kept no scores.
        needs_scores = self.schema.thresholds and self.output and self.output.can_be_cut
        return None if needs_scores and not found.scores else found

    def _project(self, batch: Batch) -> tuple[Projected, str]:
        if batch.columns and not self.reading.for_model:
            found = Features(batch.inputs)
        else:
            targets = self.targets_for(batch)
            found = project(self.projector, batch.inputs, targets, batch.origin, self.output)
        if not self.reading.skip_errors:
            require_readable(batch.inputs, found.unreadable, advice_on_unreadable(self.reading))
        classes, scores = found.scored
        return Projected(
            write_array(self.storage, "features", found.features),
            None if classes is None else _write_classes(self.storage, classes),
            None if scores is None else write_array(self.storage, "targets", scores),
            tuple(sorted(found.unreadable.items())),
        ), found.device

    def _receipt(self, batch: Batch, input_digest: str) -> str:
        projected_from = self._with_targets(batch, input_digest) or input_digest
        return shard_receipt(self.projection_key, projected_from)

    def _with_targets(self, batch: Batch, input_digest: str) -> str:
        targets = self.targets_for(batch)
        return "" if targets is None else digest(input_digest, targets)


def with_roles(storage: Storage, shard: Shard, roles: Mapping[str, Any]) -> Shard:
    """Store these targets, labels or ids."""
    stored: dict[str, Any] = {}
    for role, values in roles.items():
        if isinstance(values, ClassKeys):
            stored[role] = _write_classes(storage, values)
        else:
            stored[role] = write_array(storage, role, np.ma.getdata(values))
    if "labels" in roles:
        missing = np.ma.getmaskarray(roles["labels"])
        stored["unlabelled"] = write_array(storage, "labels", missing) if missing.any() else None
    return replace(shard, **stored)


def _write_classes(storage: Storage, classes: ClassKeys) -> Classes:
    return Classes(write_array(storage, "targets", classes.keys), classes.width)
