"""Between the projection that a user gives and the one that a store records."""

import dataclasses
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.errors import DamagedStore, InvalidInput, StorageError
from kleor_dist.limits import require_choice
from kleor_dist.models.base import FunctionProjector, Projector, takes_targets, unprojected
from kleor_dist.models.generic import Projection
from kleor_dist.models.keras.archives import fingerprint_model
from kleor_dist.models.keras.gradients import WEIGHTINGS
from kleor_dist.models.keras.graph import Layer
from kleor_dist.models.keras.projector import KerasProjector
from kleor_dist.models.keras.runtime import imported_custom_objects
from kleor_dist.models.networks import ModelProjection
from kleor_dist.models.preprocessing import PREPROCESSORS, model_input_shape, preprocessed
from kleor_dist.schema.batches import ClassKeys
from kleor_dist.schema.checks import Origin, as_features, check_finite
from kleor_dist.store.files import describe, ensure_file, read_file
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import File, StoredProjection
from kleor_dist.store.receipts import NO_PROJECTION
from kleor_dist.store.upkeep import MODELS
from kleor_dist.store.zarr_arrays import encode_array, read_array, write_array

SAMPLE_ROWS = 4
_SAMPLE_TOLERANCE = 1e-2  # Devices differ a little; another function differs a lot.


class Features(NamedTuple):
    features: np.ndarray
    predictions: ClassKeys | None
    device: str


def project(
    projector: Projector, inputs: np.ndarray, targets: np.ndarray | None, origin: Origin
) -> Features:
    """Checked features, and the predicted classes if the projector has any."""
    if projector is not unprojected:
        check_finite(inputs, origin)  # A ReLU can turn NaN into a plausible 0.
        origin = origin._replace(name=f"{origin.name}, as projected")
    features, scores, device = projector(inputs, targets)
    predictions = None if scores is None else _predictions(scores, origin)
    return Features(as_features(features, origin), predictions, device)


def _predictions(scores: np.ndarray, origin: Origin) -> ClassKeys:
    """One output is always a probability; `Outputs` says so."""
    check_finite(scores, origin)
    if scores.shape[1] > 1:
        return ClassKeys(scores.argmax(axis=1), scores.shape[1])
    origin.refuse((scores[:, 0] < 0) | (scores[:, 0] > 1), "the model's output is no probability")
    return ClassKeys((scores[:, 0] > 0.5).astype(np.int64))


@dataclass(frozen=True)
class Sample:
    """A few cases put through a projection before the work starts."""

    inputs: np.ndarray
    targets: np.ndarray | None  # if the projection uses them
    features: np.ndarray


@dataclass(frozen=True)
class GivenProjection:
    fingerprint: str = NO_PROJECTION
    description: str = ""
    uses_targets: bool = False
    unstorable: Projector | None = None  # the user's own code, which has to be given each time
    archive: bytes | None = None
    layer: Layer = -1
    weighting: str | None = None
    device: str = "auto"
    preprocess: str | None = None  # by name; a function is part of `unstorable`
    is_preprocessed: bool = False
    is_model: bool = False
    input_shape: tuple[int | None, ...] = ()  # the model's, if it says

    @classmethod
    def of(
        cls, projection: Any, version: str | None, device: str = "auto", preprocess: Any = None
    ) -> "GivenProjection":
        if not (preprocess is None or callable(preprocess)):
            require_choice("preprocess", preprocess, PREPROCESSORS)
        if projection is None and preprocess not in (None, "none"):
            raise InvalidInput("preprocess needs a model; without one, pixels count as they are.")
        given = cls._bare(projection, version, device, may_store=not callable(preprocess))
        if projection is None:
            return given
        changes: dict[str, Any] = {"is_preprocessed": preprocess is not None}
        if isinstance(projection, ModelProjection):
            changes |= {"is_model": True, "input_shape": _input_shape(projection, given.archive)}
        if given.unstorable and callable(preprocess):
            changes["unstorable"] = preprocessed(given.unstorable, preprocess)
            changes["description"] = f"{given.description} and a preprocess function"
        elif preprocess:
            changes["preprocess"] = preprocess
            changes["fingerprint"] = digest(given.fingerprint, preprocess)
        return dataclasses.replace(given, **changes)

    @classmethod
    def _bare(
        cls, projection: Any, version: str | None, device: str, *, may_store: bool
    ) -> "GivenProjection":
        storable = may_store and isinstance(projection, ModelProjection) and projection.storable
        if version is not None and (projection is None or storable):
            raise InvalidInput(
                "projection_version is only for a callable; a Keras model is fingerprinted."
            )
        if projection is None:
            return cls(device=device)
        if storable:
            archive, layer = projection.archive(), projection.latent_layer
            weighting = projection.weighting and projection.weighting.name
            fingerprint = digest(fingerprint_model(archive, projection.name), layer, weighting)
            place = "inputs" if layer is None else f"layer {layer}"
            description = f"{projection.name}, {place}" + (f" times {weighting}" * bool(weighting))
            return cls(
                fingerprint, description, bool(weighting), None, archive, layer, weighting, device
            )
        if isinstance(projection, Projection):
            projector, uses_targets = projection.projector(device), projection.uses_targets
        elif callable(projection):
            projector, uses_targets = FunctionProjector(projection), takes_targets(projection)
        else:
            raise InvalidInput(
                f"projection must be a Projection or a callable, not {projection!r}."
            )
        # Nothing shows whether code has changed, so without a version it counts as new.
        fingerprint = digest("callable", uuid.uuid4() if version is None else version)
        name = getattr(projection, "__name__", type(projection).__name__)
        description = f"callable {name}, version {version}"
        return cls(fingerprint, description, uses_targets, projector, device=device)

    @property
    def projects(self) -> bool:
        return self.fingerprint != NO_PROJECTION

    def projector(self) -> Projector:
        """One that carries the model with it, for use before the store has it."""
        if self.archive is None:
            return preprocessed(self.unstorable or unprojected, self.preprocess)
        return _keras_projector(self, partial(bytes, self.archive), self.device)

    def store(
        self, storage: Storage, sample: Sample, earlier: StoredProjection | None
    ) -> StoredProjection:
        """`earlier` is this same projection, as the store has it."""
        if earlier and _has_sample(earlier, sample):
            return earlier  # Its features may differ in their last bits, and make a new version.
        stored = StoredProjection(
            self.fingerprint,
            self.description,
            sample.features[0].nbytes,
            preprocess=self.preprocess,
        )
        if self.archive is None:
            arrays = {"sample_inputs": sample.inputs, "sample_features": sample.features}
            arrays |= {} if sample.targets is None else {"sample_targets": sample.targets}
            return replace(stored, **{k: write_array(storage, "probes", arrays[k]) for k in arrays})
        model = describe(f"{MODELS}/{digest(self.archive)}.keras", self.archive)
        ensure_file(storage, model, self.archive)
        return replace(stored, model=model, layer=self.layer, weighting=self.weighting)


def _has_sample(stored: StoredProjection, sample: Sample) -> bool:
    arrays = (sample.inputs, sample.targets)
    found = [None if each is None else encode_array("probes", each).stored for each in arrays]
    return found == [stored.sample_inputs, stored.sample_targets]


class ModelFile(NamedTuple):
    """A model as the command line and job files give it."""

    path: str
    layer: Layer = None  # by default the last build's, or else "penultimate"

    def projection(self, stored: StoredProjection | None) -> ModelProjection:
        kept = stored.layer if stored and stored.model and not stored.weighting else "penultimate"
        return ModelProjection(self.path, kept if self.layer is None else self.layer, None)


class KeptModel(ModelProjection):
    """The model that a store holds, for a build that is given no other."""

    def __init__(self, storage: Storage, stored: StoredProjection, model: File) -> None:
        weighting = WEIGHTINGS[stored.weighting] if stored.weighting else None
        super().__init__(
            re.sub(", (layer |inputs).*", "", stored.description), stored.layer, weighting
        )
        try:
            self._archive = _read_model(storage, model)
        except DamagedStore as error:
            raise StorageError(f"{error} Give the model again (--model) to repair it.") from error

    def archive(self) -> bytes:
        return self._archive


def _input_shape(projection: ModelProjection, archive: bytes | None) -> tuple[int | None, ...]:
    if isinstance(projection.model, str):
        return model_input_shape(archive or projection.archive())
    return tuple(getattr(projection.model, "input_shape", ())[1:])


def stored_projector(
    storage: Storage, stored: StoredProjection | None, given: GivenProjection
) -> Projector:
    """The projection of a version. Only a callable, which no store holds, has to be given again."""
    if stored is None:
        return unprojected
    if stored.model:
        return _keras_projector(stored, partial(_read_model, storage, stored.model), given.device)
    if given.unstorable is None:
        raise InvalidInput(
            f"This index was built with the {stored.description}; "
            "pass the same one as open_index(..., projection=)."
        )
    return preprocessed(given.unstorable, stored.preprocess)


def _keras_projector(
    model: GivenProjection | StoredProjection, read_archive: Callable[[], bytes], device: str
) -> Projector:
    weighting = WEIGHTINGS[model.weighting] if model.weighting else None
    objects = imported_custom_objects(read_archive())
    projector = KerasProjector(
        model.fingerprint, read_archive, model.layer, weighting, objects, device
    )
    return preprocessed(projector, model.preprocess)


def require_same_projection(
    storage: Storage, stored: StoredProjection | None, given: GivenProjection
) -> None:
    """Refuse a projection that would put queries in another space than the cases."""
    if stored and stored.sample_inputs and stored.sample_features and given.unstorable:
        expected = read_array(storage, stored.sample_features)
        inputs = read_array(storage, stored.sample_inputs)
        targets = read_array(storage, stored.sample_targets) if stored.sample_targets else None
        projector = preprocessed(given.unstorable, given.preprocess)
        features = project(projector, inputs, targets, Origin("The stored sample")).features
        # Against the sample's spread, as a large offset would hide any difference.
        allowed = _SAMPLE_TOLERANCE * np.ptp(expected, axis=0).max() + 1e-6 * np.abs(expected).max()
        same = features.shape == expected.shape and np.abs(features - expected).max() <= allowed
    elif stored and not stored.model and given.unstorable:
        same = True  # A version with no cases has no sample.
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
