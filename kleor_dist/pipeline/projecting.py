"""Between the projection that a user gives and the one that a store records."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput
from kleor_dist.projections.archives import fingerprint_model
from kleor_dist.projections.base import FunctionProjector, Projector, unprojected
from kleor_dist.projections.keras_runtime import imported_custom_objects
from kleor_dist.projections.latent import KerasProjector, LatentSpaceProjection
from kleor_dist.sources.checks import ClassKeys, Origin, as_classes, as_features, check_finite
from kleor_dist.storage import Storage
from kleor_dist.store.files import describe, ensure_file, read_file
from kleor_dist.store.manifest import File, StoredProjection
from kleor_dist.store.receipts import NO_PROJECTION
from kleor_dist.store.upkeep import MODELS
from kleor_dist.store.zarr_arrays import read_array, write_array

PROBE_ROWS = 4
_PROBE_TOLERANCE = 1e-2  # Devices differ a little; another function differs a lot.


def project(
    projector: Projector, inputs: np.ndarray, origin: Origin
) -> tuple[np.ndarray, ClassKeys | None]:
    """Checked features, and the predicted classes if the projector has any."""
    if projector is not unprojected:
        check_finite(inputs, origin)  # A ReLU can turn NaN into a plausible 0.
        origin = origin._replace(name=f"{origin.name}, as projected")
    features, scores = projector(inputs)
    predictions: ClassKeys | None
    if scores is not None and scores.shape[1] > 1:
        check_finite(scores, origin)
        predictions = ClassKeys(scores.argmax(axis=1), scores.shape[1])
    else:
        predictions = None if scores is None else as_classes(scores, origin)
    return as_features(features, origin), predictions


@dataclass(frozen=True)
class Probe:
    """A few cases put through a projection before the work starts."""

    inputs: np.ndarray
    features: np.ndarray
    predicts: bool


@dataclass(frozen=True)
class GivenProjection:
    fingerprint: str = NO_PROJECTION
    description: str = ""
    function: Callable[..., Any] | None = None
    archive: bytes | None = None
    layer: str | int = -1

    @classmethod
    def of(cls, projection: Any, version: str | None) -> "GivenProjection":
        if version is not None and (
            projection is None or isinstance(projection, LatentSpaceProjection)
        ):
            raise InvalidInput(
                "projection_version is only for a callable; a model is fingerprinted."
            )
        if projection is None:
            return cls()
        if isinstance(projection, LatentSpaceProjection):
            archive, layer = projection.archive(), projection.latent_layer
            fingerprint = digest(fingerprint_model(archive, projection.name), layer)
            return cls(fingerprint, f"{projection.name}, layer {layer}", None, archive, layer)
        if not callable(projection):
            raise InvalidInput(
                f"projection must be a LatentSpaceProjection or a callable, not {projection!r}."
            )
        # Nothing shows whether a callable has changed, so without a version it counts as new.
        fingerprint = digest("callable", uuid.uuid4() if version is None else version)
        name = getattr(projection, "__name__", type(projection).__name__)
        return cls(fingerprint, f"callable {name}, version {version}", projection)

    def projector(self) -> Projector:
        """One that carries the model with it, for use before the store has it."""
        if self.archive is not None:
            custom_objects = imported_custom_objects(self.archive)
            return KerasProjector(
                self.fingerprint, partial(bytes, self.archive), self.layer, custom_objects
            )
        return FunctionProjector(self.function) if self.function else unprojected

    def store(self, storage: Storage, probe: Probe) -> StoredProjection:
        stored = StoredProjection(self.fingerprint, self.description, probe.features[0].nbytes)
        if self.archive is None:
            inputs, features = (
                write_array(storage, "probes", a) for a in (probe.inputs, probe.features)
            )
            return replace(stored, probe_inputs=inputs, probe_features=features)
        model = describe(f"{MODELS}/{digest(self.archive)}.keras", self.archive)
        ensure_file(storage, model, self.archive)
        return replace(stored, model=model, layer=self.layer)


def stored_projector(storage: Storage, stored: StoredProjection | None, function: Any) -> Projector:
    """The projection of a version. Only a callable, which no store holds, has to be given again."""
    if stored is None:
        return unprojected
    if stored.model:
        read_archive = partial(_read_model, storage, stored.model)
        custom_objects = imported_custom_objects(read_archive())
        return KerasProjector(stored.fingerprint, read_archive, stored.layer, custom_objects)
    if function is None:
        raise InvalidInput(
            f"This index was built with the {stored.description}; "
            "pass the same function as open_index(..., projection=)."
        )
    return FunctionProjector(function)


def require_same_projection(
    storage: Storage, stored: StoredProjection | None, given: GivenProjection
) -> None:
    """Refuse a projection that would put queries in another space than the cases."""
    if stored and stored.probe_inputs and stored.probe_features and given.function:
        expected = read_array(storage, stored.probe_features)
        inputs = read_array(storage, stored.probe_inputs)
        features, _ = project(given.projector(), inputs, Origin("The stored probes"))
        # Against the probes' spread, as a large offset would hide any difference.
        allowed = _PROBE_TOLERANCE * np.ptp(expected, axis=0).max() + 1e-6 * np.abs(expected).max()
        same = features.shape == expected.shape and np.abs(features - expected).max() <= allowed
    else:
        same = given.fingerprint == (stored.fingerprint if stored else NO_PROJECTION)
    if not same:
        raise InvalidInput(
            f"The projection is not the one that this index was built with "
            f"({stored.description if stored else 'none'}). To change it, build the index again, "
            "with a new projection_version if it is a callable."
        )


def _read_model(storage: Storage, model: File) -> bytes:
    return read_file(storage, model).tobytes()
