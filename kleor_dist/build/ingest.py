"""The tasks that read a part of the source, and turn it into stored shards."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput
from kleor_dist.models.base import Projector
from kleor_dist.models.stored import PROBE_ROWS, Probe, project
from kleor_dist.sources.base import Batch, Extent, Part
from kleor_dist.sources.checks import (
    NOT_FINITE,
    ClassKeys,
    Origin,
    as_classes,
    as_column,
    as_ids,
    not_finite,
    with_stand_ins,
)
from kleor_dist.store.features import measured
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Classes, Projected, Shard, StoredArray
from kleor_dist.store.receipts import NO_PROJECTION, redeem, shard_receipt, write_receipt
from kleor_dist.store.zarr_arrays import write_array

NO_TARGETS = (
    "{} has no targets. Give each case's predicted class as `targets` (on the command line, "
    "--target), or a classifier to predict them."
)


class Ingested(NamedTuple):
    shard: Shard
    device: str | None  # that projected it; None if its features were in the store


@dataclass(frozen=True)
class TargetedPart:
    """A part, with the targets that were given apart from the source."""

    part: Part
    targets: Any

    @property
    def extent(self) -> Extent:
        return self.part.extent

    @property
    def inputs(self) -> Any:
        return getattr(self.part, "inputs", None)

    def read(self) -> Iterator[Batch]:
        for batch in self.part.read():
            start = batch.offset - self.extent.start
            targets = self.targets.about(slice(start, start + len(batch.inputs)))
            yield batch._replace(columns=batch.columns | {"targets": targets})


@dataclass(frozen=True)
class Ingest:
    """The tasks of one build."""

    storage: Storage
    projector: Projector
    projection_fingerprint: str
    uses_targets: bool
    targets_given: bool
    skip_errors: bool

    def probe(self, part: Part) -> Probe:
        batch, rows = next(self._read(part)), slice(PROBE_ROWS)
        inputs, targets = batch.inputs[rows].copy(), self._targets(part, batch)
        targets = targets and targets.about(rows)
        origin = Origin(name_of(part.extent.file))
        features, predictions, _ = project(self.projector, inputs, targets, origin)
        return Probe(inputs, targets, features, predictions is not None)

    def unprojected_rows(self, part: Part) -> list[int]:
        """The row counts of the shards that `ingest` would project. Writes nothing."""
        return [
            len(batch.inputs)
            for batch in self._read(part)
            if not redeem(self.storage, self._receipt(part, batch, digest(batch.inputs)), Projected)
        ]

    def ingest(self, part: Part) -> list[Ingested]:
        return [self._ingest(part, batch) for batch in self._read(part)]

    def _read(self, part: Part) -> Iterator[Batch]:
        for batch in part.read():
            text = [column.name for column in batch.table if column.categories is not None]
            if text and self.projection_fingerprint != NO_PROJECTION:
                raise InvalidInput(
                    f"Column {text[0]!r} of {part.extent.file or 'the table'} holds categories, "
                    "but a model takes numbers; name its inputs in features (--features)."
                )
            skipped = batch.skipped
            if self.skip_errors:
                rows = np.flatnonzero(not_finite(batch.inputs)).tolist()
                skipped = {**dict.fromkeys(rows, NOT_FINITE), **skipped}
            yield batch._replace(inputs=with_stand_ins(batch.inputs, skipped), skipped=skipped)

    def _ingest(self, part: Part, batch: Batch) -> Ingested:
        extent, input_digest = part.extent, digest(batch.inputs)
        receipt = self._receipt(part, batch, input_digest)
        projected, device = redeem(self.storage, receipt, Projected), None
        if not projected:
            projected, device = self._project(part, batch)
            write_receipt(self.storage, receipt, projected)
        columns = batch.columns
        if not (self.targets_given or projected.predictions or "targets" in columns):
            if not batch.images:
                raise InvalidInput(NO_TARGETS.format(extent.file or "The source"))
            if "labels" not in columns:
                raise InvalidInput(
                    f"{extent.file} has no class. Put images in a sub-folder for each class and "
                    "index the folder above, or give targets or a classifier."
                )
            columns = columns | {"targets": columns["labels"]}
        shape, dtype = batch.inputs.shape[1:], batch.inputs.dtype.str
        shard = Shard(
            extent.file,
            extent.fingerprint,
            batch.offset,
            shape,
            dtype,
            input_digest,
            projected,
            columns=batch.table and measured(batch.table, batch.inputs),
            skipped=tuple(sorted(batch.skipped.items())),
            images=self._write_image_keys(batch),
        )
        origin = Origin(extent.file, batch.offset)
        return Ingested(with_columns(self.storage, shard, columns, origin), device)

    def _write_image_keys(self, batch: Batch) -> StoredArray | None:
        if not batch.images or self.projection_fingerprint == NO_PROJECTION:
            return None  # The features are the images.
        pairs = zip(batch.inputs, batch.images, strict=True)
        keys = [f"{digest(pixels)} {name}" for pixels, name in pairs]
        return write_array(self.storage, "ids", np.array(keys))

    def _project(self, part: Part, batch: Batch) -> tuple[Projected, str]:
        origin = Origin(name_of(part.extent.file), batch.offset)
        targets = self._targets(part, batch)
        features, predictions, device = project(self.projector, batch.inputs, targets, origin)
        classes = _write_classes(self.storage, predictions) if predictions else None
        return Projected(write_array(self.storage, "features", features), classes), device

    def _receipt(self, part: Part, batch: Batch, input_digest: str) -> str:
        if targets := self._targets(part, batch):
            input_digest = digest(input_digest, targets.as_given)
        return shard_receipt(self.projection_fingerprint, input_digest)

    def _targets(self, part: Part, batch: Batch) -> ClassKeys | None:
        """Those on which the batch's features depend."""
        values = batch.columns.get("targets")
        if values is None or not self.uses_targets:
            return None
        return cast(
            ClassKeys, read_column("targets", values, Origin(part.extent.file, batch.offset))
        )


def name_of(file: str) -> str:
    return file or "The cases"


def read_column(role: str, values: Any, origin: Origin) -> ClassKeys | np.ndarray:
    if isinstance(values, ClassKeys):
        return values
    origin = origin._replace(name=f"The {role}{f' of {origin.name}' if origin.name else ''}")
    if role in ("targets", "against"):
        return as_classes(values, origin)
    return as_ids(values, origin) if role == "ids" else as_column(values, origin)


def with_columns(storage: Storage, shard: Shard, columns: dict[str, Any], origin: Origin) -> Shard:
    stored: dict[str, Any] = {}
    for role, values in columns.items():
        column = read_column(role, values, origin)
        if isinstance(column, ClassKeys):
            stored[role] = _write_classes(storage, column)
        else:
            stored[role] = write_array(storage, role, column)
    return replace(shard, **stored)


def _write_classes(storage: Storage, classes: ClassKeys) -> Classes:
    return Classes(write_array(storage, "targets", classes.keys), classes.width)
