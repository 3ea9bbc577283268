"""A projection as a store records it: tried on a sample, written, and later checked and used."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest, object_array
from kleor_dist.errors import InvalidInput
from kleor_dist.images.pictures import Picture, holds_pictures
from kleor_dist.models.base import ModelOptions, Projector, unprojected
from kleor_dist.models.given import GivenProjection, recorded_projector
from kleor_dist.models.projecting import project
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.predictions import ModelOutput
from kleor_dist.schema.reading import Reading
from kleor_dist.store.files import describe, ensure_file, read_file
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Contents, File, StoredProjection
from kleor_dist.store.receipts import NO_PROJECTION
from kleor_dist.store.upkeep import MODELS
from kleor_dist.store.zarr_arrays import encode_array, read_array, write_array

SAMPLE_ROWS = 4
_SAMPLE_TOLERANCE = 1e-2  # Devices differ a little; another function differs a lot.
_REPEAT_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Sample:
    """A few cases put through a projection before the work starts."""

    inputs: np.ndarray  # as a store can hold them
    targets: np.ndarray | None  # if the projection uses them
    features: np.ndarray
    output: ModelOutput
    revised: bool

    @classmethod
    def take(
        cls,
        projector: Projector,
        inputs: np.ndarray,
        targets: np.ndarray | None,
        origin: Origin,
        *,
        is_model: bool,
    ) -> "Sample":
        found = project(projector, inputs, targets, origin)
        if is_model:
            last = np.full(2, len(inputs) - 1)
            again = project(
                projector, inputs[last], None if targets is None else targets[last], origin
            )
            _require_repeatable(found.features[-1], again.features)
        return cls(_storable(inputs), targets, found.features, found.output, found.revised)


def _storable(inputs: np.ndarray) -> np.ndarray:
    """Objects become text: pictures, and all the values of a table that has any text."""
    if holds_pictures(inputs):
        return np.array([each.as_text() for each in inputs])
    return inputs.astype(str) if inputs.dtype.hasobject else inputs.copy()


def _restored(inputs: np.ndarray, reading: Reading) -> np.ndarray:
    if (shape := reading.image_shape) and reading.model_decodes:
        return object_array(
            [Picture.from_text(each, shape, reading.resize) for each in inputs.tolist()]
        )
    return inputs.astype(object) if inputs.dtype.kind == "U" else inputs


def _require_repeatable(features: np.ndarray, again: np.ndarray) -> None:
    if np.abs(again - features).max() > _REPEAT_TOLERANCE * np.abs(features).max():
        raise InvalidInput(
            "Two passes of one case through the model give different features, so no case would "
            "find itself. Remove what is random or depends on the batch: a layer that is called "
            "with training=True, or a transform that augments."
        )


def store_projection(
    storage: Storage, given: GivenProjection, sample: Sample, earlier: StoredProjection | None
) -> StoredProjection:
    """`earlier` is this same projection, as the store has it."""
    assert given.record is not None
    tried = {"output": sample.output, "revised": sample.revised}
    if earlier and (not given.unstorable or _has_sample(earlier, sample)):
        # Its features may differ in their last bits, and make a new version.
        return replace(earlier, **tried, pretrained=given.record.pretrained)
    record = replace(given.record, row_bytes=sample.features[0].nbytes, **tried)
    if given.unstorable:
        arrays = {"sample_inputs": sample.inputs, "sample_features": sample.features}
        arrays |= {} if sample.targets is None else {"sample_targets": sample.targets}
        return replace(record, **{k: write_array(storage, "probes", arrays[k]) for k in arrays})
    if given.archive is None:
        return record
    model = describe(f"{MODELS}/{digest(given.archive)}.keras", given.archive)
    ensure_file(storage, model, given.archive)
    return replace(record, model=model)


def _has_sample(stored: StoredProjection, sample: Sample) -> bool:
    arrays = (sample.inputs, sample.targets)
    found = [None if each is None else encode_array("probes", each).stored for each in arrays]
    return found == [stored.sample_inputs, stored.sample_targets]


def recorded_options(stored: StoredProjection | None, device: str) -> ModelOptions:
    if stored is None:
        return ModelOptions(device)
    return ModelOptions(device, stored.preprocess, stored.chosen_output, stored.output is None)


def stored_projector(
    storage: Storage, stored: StoredProjection | None, given: GivenProjection
) -> Projector:
    """The projection of a version. Only a callable, which no store holds, has to be given again."""
    if stored is None:
        return unprojected
    if not stored.is_callable:
        if given.record and given.fingerprint == stored.fingerprint:  # Its folder may have moved.
            stored = replace(stored, pretrained=given.record.pretrained)
        options = recorded_options(stored, given.options.device)
        return recorded_projector(stored, partial(_read_model, storage, stored.model), options)
    if given.unstorable is None:
        raise InvalidInput(
            f"This index was built with the {stored.description}; "
            "pass the same one as open_index(..., projection=)."
        )
    return given.unstorable


def require_same_projection(storage: Storage, contents: Contents, given: GivenProjection) -> None:
    """Refuse a projection that would put queries in another space than the cases."""
    stored = contents.projection
    if stored and stored.sample_inputs and stored.sample_features and given.unstorable:
        expected = read_array(storage, stored.sample_features)
        inputs = _restored(read_array(storage, stored.sample_inputs), contents.reading)
        targets = read_array(storage, stored.sample_targets) if stored.sample_targets else None
        features = project(given.unstorable, inputs, targets, Origin("The stored sample")).features
        # Against the sample's spread, as a large offset would hide any difference.
        allowed = _SAMPLE_TOLERANCE * np.ptp(expected, axis=0).max() + 1e-6 * np.abs(expected).max()
        same = features.shape == expected.shape and np.abs(features - expected).max() <= allowed
    elif stored and stored.is_callable and given.unstorable:
        same = True  # A version with no cases has no sample.
    else:
        same = given.fingerprint == (stored.fingerprint if stored else NO_PROJECTION)
    if not same:
        raise InvalidInput(
            f"The projection is not the one that this index was built with "
            f"({stored.description if stored else 'none'}). To change it, build the index again, "
            "with a new projection_version if it is a callable."
        )


def _read_model(storage: Storage, model: File | None) -> bytes:
    return read_file(storage, model).tobytes() if model else b""
