"""The one way from raw values to a batch, for cases and queries alike."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.batches import Batch, Fault, RawBatch
from kleor_dist.schema.keys import KeyValues, encode_classes, encode_ids, encode_labels, one_per_row
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.records import BatchColumn, Schema


def encode(raw: RawBatch, schema: Schema, reading: Reading) -> Batch:
    """What a row becomes depends on that row and the schema, and never on the rest of the batch.

    Raises:
        InvalidInput: Places the first value that cannot be used, unless such rows are skipped.
    """
    inputs, faults = raw.inputs, list[Fault]()
    columns: tuple[BatchColumn, ...] = ()
    metadata: dict[str, np.ndarray] = {}
    numbers: dict[str, np.ndarray] = {}
    if inputs is None or (schema.metadata and raw.columns):
        from kleor_dist.schema import tables

        metadata, numbers = tables.encode_metadata(raw, schema, reading)
        if inputs is None:
            inputs, columns, faults = tables.encode_features(raw, schema, reading)
    frame = None
    if schema.classifier_columns and reading.for_classifier is not None:
        from kleor_dist.schema.classifier_frames import to_frame

        frame, frame_faults = to_frame(raw, schema, reading)
        faults += frame_faults
    roles, role_faults = _encode_roles(raw, schema, reading)
    skipped = _settle(raw, [*faults, *role_faults], reading) | dict(raw.skipped)
    return Batch(
        raw.origin,
        inputs,
        columns,
        metadata=metadata,
        metadata_numbers=numbers,
        skipped=skipped,
        images=raw.images,
        frame=frame,
        **roles,
    )


def encode_given(raw: RawBatch, schema: Schema) -> dict[str, Any]:
    """Roles whose values were given apart from the source. No row of these is skipped."""
    roles, faults = _encode_roles(raw, schema, reading := Reading(indexed_roles={}))
    _settle(raw, faults, reading)
    return roles


def _encode_roles(
    raw: RawBatch, schema: Schema, reading: Reading
) -> tuple[dict[str, Any], list[Fault]]:
    roles: dict[str, Any] = {}
    faults = []
    for role, column in raw.roles.items():
        name, kind = raw.role_columns.get(role, role), schema.roles[role]
        if role == "labels":
            roles[role] = encode_labels(KeyValues(column, reading, name), kind)
            continue
        values = KeyValues(one_per_row(column), reading, name)
        if role == "ids":
            roles[role], fault = encode_ids(values, kind)
        else:
            roles[role], fault = encode_classes(values, kind, schema.thresholds)
        faults.append(fault)
    return roles, faults


def _settle(raw: RawBatch, faults: Iterable[Fault], reading: Reading) -> dict[int, str]:
    """The rows to skip, and why."""
    found = [(np.flatnonzero(fault.bad).tolist(), fault) for fault in faults if fault.bad.any()]
    if reading.skip_errors or not found:
        return {row: fault.describe(row) for rows, fault in found for row in rows}
    row, fault = min(((rows[0], fault) for rows, fault in found), key=lambda each: each[0])
    skip = ', or skip such rows with on_error="skip" (--on-error skip)' * (not reading.of_queries)
    place = f"{raw.origin.name}, {raw.place(raw.origin.offset + row)}"
    raise InvalidInput(f"{place}, {fault.describe(row)}. {fault.advice}{skip}.")
