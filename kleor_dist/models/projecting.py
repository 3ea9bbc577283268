"""Putting a batch through a projector, with checks on what goes in and what comes out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput, ModelError
from kleor_dist.images.pictures import holds_pictures
from kleor_dist.models.base import Projector, unprojected
from kleor_dist.models.batches import BatchFailed
from kleor_dist.models.outputs import settled
from kleor_dist.schema.checks import Origin, as_features, check_finite
from kleor_dist.schema.predictions import ModelOutput, Scored, scored


class Features(NamedTuple):
    features: np.ndarray
    scored: Scored = Scored()
    output: ModelOutput = ModelOutput()
    device: str = "cpu"
    unreadable: Mapping[int, str] = {}
    revised: bool = False


def project(
    projector: Projector,
    inputs: np.ndarray,
    targets: np.ndarray | None,
    origin: Origin,
    output: ModelOutput | None = None,
) -> Features:
    """`output` is what the version has recorded; without it, the model and these rows tell."""
    named = origin
    if projector is not unprojected:
        check_finite(inputs, origin)  # A ReLU can turn NaN into a plausible 0.
        named = origin._replace(name=f"{origin.name}, as projected")
    with naming_batches(inputs, origin):
        found = projector(inputs, targets)
    output = output or settled(found.output, found.values)
    return Features(
        as_features(found.features, named),
        scored(output, found.values, named),
        output,
        found.device,
        found.unreadable,
        found.revised,
    )


def require_readable(inputs: np.ndarray, unreadable: Mapping[int, str], advice: str) -> None:
    if unreadable:
        row = min(unreadable)
        raise InvalidInput(f"Cannot read {inputs[row].place}: {unreadable[row]}; {advice}.")


@contextmanager
def naming_batches(inputs: Any, origin: Origin, what: str = "model") -> Iterator[None]:
    """Turn the failure of a batch into an error that says which, and what the user's code said."""
    try:
        yield
    except BatchFailed as failure:
        error = failure.__cause__
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        said = " ".join(lines if len(lines) <= 6 else [*lines[:2], "...", *lines[-4:]])
        raise ModelError(
            f"The {what} failed on {_batch_name(inputs, failure.rows, origin)}: "
            f"{type(error).__name__}: {said[:800]}"
        ) from error


def _batch_name(inputs: Any, rows: np.ndarray, origin: Origin) -> str:
    if isinstance(inputs, np.ndarray) and holds_pictures(inputs):
        return f"{inputs[rows[0]].place}" + f" or one of the next {len(rows) - 1}" * (len(rows) > 1)
    first, last = (origin.offset + rows[[0, -1]]).tolist()
    return f"{origin.name}, " + (f"rows {first} to {last}" if last > first else f"row {first}")
