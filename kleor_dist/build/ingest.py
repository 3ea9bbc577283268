"""The tasks that read a part of the source, and turn it into stored shards."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.build.request import BuildRequest
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.runners import Result, Runner, run_all
from kleor_dist.models.base import Projector, unprojected
from kleor_dist.models.stored import SAMPLE_ROWS, Features, Sample, project
from kleor_dist.schema.batches import Batch, ClassKeys
from kleor_dist.schema.checks import NOT_FINITE, not_finite, with_stand_ins
from kleor_dist.schema.encoding import encode
from kleor_dist.schema.keys import classes_of_labels
from kleor_dist.schema.ranges import measured
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.records import Schema
from kleor_dist.sources.base import Extent, Part, narrowed
from kleor_dist.sources.memory import is_lazy
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Classes, Projected, Shard, StoredArray
from kleor_dist.store.receipts import redeem, shard_receipt, write_receipt
from kleor_dist.store.zarr_arrays import write_array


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


def run_on_parts(
    runner: Runner,
    task: Callable[[PlannedPart], Result],
    parts: Sequence[PlannedPart],
    description: str,
) -> list[Result]:
    if parts and is_lazy(getattr(parts[0].part, "inputs", None)):
        from dask.delayed import delayed

        return runner.compute(
            [delayed(task, name=None, pure=False, traverse=False)(part) for part in parts]
        )
    tasks = [partial(task, part) for part in parts]
    return run_all(runner, tasks, description, "cases", [part.extent.rows for part in parts])


@dataclass(frozen=True, kw_only=True)
class Ingest:
    """The tasks of one build."""

    storage: Storage
    schema: Schema
    reading: Reading
    projector: Projector
    projection_fingerprint: str
    uses_targets: bool

    @classmethod
    def of(
        cls,
        request: BuildRequest,
        storage: Storage,
        schema: Schema,
        reading: Reading,
        projector: Projector = unprojected,
    ) -> "Ingest":
        return cls(
            storage=storage,
            schema=schema,
            reading=narrowed(reading, schema),
            projector=projector,
            projection_fingerprint=request.projection.fingerprint,
            uses_targets=request.projection.uses_targets,
        )

    def sample(self, part: PlannedPart) -> Sample:
        batch, rows = next(self._read(part)), slice(SAMPLE_ROWS)
        inputs, targets = batch.inputs[rows].copy(), self._targets(batch)
        targets = None if targets is None else targets[rows]
        return Sample(
            inputs, targets, project(self.projector, inputs, targets, batch.origin).features
        )

    def unprojected_rows(self, part: PlannedPart) -> list[int]:
        """The row counts of the shards that `ingest` would project. Writes nothing."""
        return [
            len(batch)
            for batch in self._read(part)
            if not self._finished(part, batch, digest(batch.inputs))
        ]

    def ingest(self, part: PlannedPart) -> list[Ingested]:
        return [self._ingest(part, batch) for batch in self._read(part)]

    def _read(self, part: PlannedPart) -> Iterator[Batch]:
        for raw in part.part.read(self.reading):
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
            yield dataclasses.replace(batch, inputs=inputs, skipped=skipped, targets=targets)

    def _ingest(self, part: PlannedPart, batch: Batch) -> Ingested:
        input_digest, device = digest(batch.inputs), None
        if not (projected := self._finished(part, batch, input_digest)):
            projected, device = self._project(batch)
            write_receipt(self.storage, self._receipt(batch, input_digest), projected)
        roles = batch.roles
        if batch.images and not projected.predictions and self._labels_are_classes(batch):
            roles["targets"] = self._label_classes(batch)
        eligible = np.delete(batch.inputs, list(batch.skipped), 0) if batch.columns else None
        shard = Shard(
            file=part.extent.file,
            fingerprint=part.extent.fingerprint,
            offset=batch.origin.offset,
            input_shape=batch.inputs.shape[1:],
            input_dtype=batch.inputs.dtype.str,
            input_digest=input_digest,
            projected=projected,
            projected_from=self._with_targets(batch, input_digest),
            metadata=tuple(write_array(self.storage, "labels", v) for v in batch.metadata.values()),
            columns=() if eligible is None else measured(batch.columns, eligible),
            skipped=tuple(sorted(batch.skipped.items())),
            images=self._write_image_keys(batch),
        )
        return Ingested(with_roles(self.storage, shard, roles), device)

    def _labels_are_classes(self, batch: Batch) -> bool:
        return batch.labels is not None and "targets" not in self.schema.roles

    def _label_classes(self, batch: Batch) -> ClassKeys:
        if (lacking := np.flatnonzero(np.ma.getmaskarray(batch.roles["labels"]))).size:
            raise InvalidInput(
                f"{batch.origin.name}, {batch.images[lacking[0]]} has none of the labels that "
                "other images have; put each image in the sub-folder of its class."
            )
        return classes_of_labels(batch.roles["labels"], self.schema.roles["labels"], batch.origin)

    def _write_image_keys(self, batch: Batch) -> StoredArray | None:
        if not (batch.images and self.reading.for_model):
            return None  # The features are the images.
        pairs = zip(batch.inputs, batch.images, strict=True)
        keys = [f"{digest(pixels)} {name}" for pixels, name in pairs]
        return write_array(self.storage, "ids", np.array(keys))

    def _finished(self, part: PlannedPart, batch: Batch, input_digest: str) -> Projected | None:
        receipt = redeem(self.storage, self._receipt(batch, input_digest), Projected)
        same = (
            s
            for s in part.earlier
            if (s.offset, s.input_digest) == (batch.origin.offset, input_digest)
        )
        return receipt or next((shard.projected for shard in same), None)

    def _project(self, batch: Batch) -> tuple[Projected, str]:
        if batch.columns and not self.reading.for_model:
            found = Features(batch.inputs, None, "cpu")
        else:
            found = project(self.projector, batch.inputs, self._targets(batch), batch.origin)
        classes = (
            None if found.predictions is None else _write_classes(self.storage, found.predictions)
        )
        return Projected(
            write_array(self.storage, "features", found.features), classes
        ), found.device

    def _receipt(self, batch: Batch, input_digest: str) -> str:
        projected_from = self._with_targets(batch, input_digest) or input_digest
        return shard_receipt(self.projection_fingerprint, projected_from)

    def _with_targets(self, batch: Batch, input_digest: str) -> str:
        targets = self._targets(batch)
        return "" if targets is None else digest(input_digest, targets)

    def _targets(self, batch: Batch) -> np.ndarray | None:
        """Those on which the batch's features depend."""
        usable = self.uses_targets and batch.targets is not None
        return batch.roles["targets"].for_projection if usable else None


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
