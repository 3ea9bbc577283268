"""The tasks that read a part of the source, and turn it into stored shards."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput
from kleor_dist.pipeline.projecting import PROBE_ROWS, Probe, project
from kleor_dist.projections.base import Projector
from kleor_dist.sources.base import Batch, Part
from kleor_dist.sources.checks import ClassKeys, Origin, as_classes, as_column, as_ids
from kleor_dist.storage import Storage
from kleor_dist.store.manifest import Classes, Projected, Shard
from kleor_dist.store.receipts import redeem, shard_receipt, write_receipt
from kleor_dist.store.zarr_arrays import write_array

NO_TARGETS = (
    "{} has no targets. Give each case's predicted class as `targets` (on the command line, "
    "--target), or a classifier to predict them."
)


class Ingested(NamedTuple):
    shard: Shard
    projected: bool


@dataclass(frozen=True)
class Ingest:
    storage: Storage
    projector: Projector
    projection_fingerprint: str
    targets_given: bool


def name_of(file: str) -> str:
    return file or "The cases"


def probe_part(projector: Projector, part: Part) -> Probe:
    inputs = next(part.read()).inputs[:PROBE_ROWS].copy()
    features, predictions = project(projector, inputs, Origin(name_of(part.extent.file)))
    return Probe(inputs, features, predictions is not None)


def unprojected_rows(storage: Storage, projection_fingerprint: str, part: Part) -> list[int]:
    """The row counts of the shards that `ingest_part` would project. Writes nothing."""
    return [
        len(batch.inputs)
        for batch in part.read()
        if not redeem(
            storage, shard_receipt(projection_fingerprint, digest(batch.inputs)), Projected
        )
    ]


def ingest_part(job: Ingest, part: Part) -> list[Ingested]:
    return list(_ingest(job, part))


def _ingest(job: Ingest, part: Part) -> Iterator[Ingested]:
    extent = part.extent
    for batch in part.read():
        input_digest = digest(batch.inputs)
        receipt = shard_receipt(job.projection_fingerprint, input_digest)
        reused = redeem(job.storage, receipt, Projected)
        projected = reused or _project_batch(job, extent.file, batch)
        if not reused:
            write_receipt(job.storage, receipt, projected)
        if not (job.targets_given or projected.predictions or "targets" in batch.columns):
            raise InvalidInput(NO_TARGETS.format(extent.file or "The array"))
        shape, dtype = batch.inputs.shape[1:], batch.inputs.dtype.str
        shard = Shard(
            extent.file, extent.fingerprint, batch.offset, shape, dtype, input_digest, projected
        )
        origin = Origin(extent.file, batch.offset)
        yield Ingested(with_columns(job.storage, shard, batch.columns, origin), not reused)


def _project_batch(job: Ingest, file: str, batch: Batch) -> Projected:
    features, predictions = project(
        job.projector, batch.inputs, Origin(name_of(file), batch.offset)
    )
    stored_predictions = _write_classes(job.storage, predictions) if predictions else None
    return Projected(write_array(job.storage, "features", features), stored_predictions)


def read_column(role: str, values: Any, origin: Origin) -> ClassKeys | np.ndarray:
    origin = origin._replace(name=f"The {role}{f' of {origin.name}' if origin.name else ''}")
    return {"targets": as_classes, "labels": as_column, "ids": as_ids}[role](values, origin)  # type: ignore[return-value]


def with_columns(storage: Storage, shard: Shard, columns: dict[str, Any], origin: Origin) -> Shard:
    stored: dict[str, Any] = {}
    for role, values in columns.items():
        column = values if isinstance(values, ClassKeys) else read_column(role, values, origin)
        if isinstance(column, ClassKeys):
            stored[role] = _write_classes(storage, column)
        else:
            stored[role] = write_array(storage, role, column)
    return replace(shard, **stored)


def _write_classes(storage: Storage, classes: ClassKeys) -> Classes:
    return Classes(write_array(storage, "targets", classes.keys), classes.width)
