"""The projection that a user gives, with all that a build needs to know of it."""

import dataclasses
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.errors import DamagedStore, InvalidInput, StorageError
from kleor_dist.limits import require_choice
from kleor_dist.models.base import (
    FunctionProjector,
    Layer,
    ModelOptions,
    Projector,
    Takes,
    takes_targets,
    unprojected,
)
from kleor_dist.models.generic import Projection
from kleor_dist.models.keras.archives import fingerprint_model
from kleor_dist.models.keras.gradients import WEIGHTINGS
from kleor_dist.models.keras.projector import KerasProjector
from kleor_dist.models.keras.runtime import imported_custom_objects
from kleor_dist.models.networks import ModelProjection
from kleor_dist.models.preprocessing import PREPROCESSORS, Preprocessed
from kleor_dist.models.pretrained.projection import PretrainedProjection, PretrainedProjector
from kleor_dist.store.files import read_file
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import File, StoredProjection
from kleor_dist.store.receipts import NO_PROJECTION

HUB_PREFIX = "hf:"


@dataclass(frozen=True)
class GivenProjection:
    # As a store would record it, but for what only a trial on some cases tells.
    record: StoredProjection | None = None
    options: ModelOptions = ModelOptions()  # noqa: RUF009
    uses_targets: bool = False
    takes: Takes | None = None  # None unless it is a model
    unstorable: Projector | None = None  # the user's own code, which has to be given each time
    archive: bytes | None = None

    @classmethod
    def of(cls, projection: Any, version: str | None, options: ModelOptions) -> "GivenProjection":
        _require_fitting(projection, options)
        if isinstance(projection, PretrainedProjection):
            given = cls(_pretrained_record(projection), options, takes=projection.takes)
        elif isinstance(projection, ModelProjection):
            given = cls._of_model(projection, version, options)
        elif projection is not None:
            given = cls._of_code(projection, version, options)
        else:
            given = cls(options=options)
        if version is not None and not given.unstorable:
            raise InvalidInput(
                "projection_version is only for a callable; a Keras or pretrained model is "
                "fingerprinted."
            )
        return dataclasses.replace(
            given, record=given.record and _with_options(given.record, options)
        )

    @classmethod
    def _of_model(
        cls, model: ModelProjection, version: str | None, options: ModelOptions
    ) -> "GivenProjection":
        archive = model.archive()
        content = archive and fingerprint_model(archive, model.name)
        if not (archive and model.storable) or callable(options.preprocess):
            return dataclasses.replace(
                cls._of_code(model, version, options), takes=model.takes(archive)
            )
        layer, weighting = model.latent_layer, model.weighting.name if model.weighting else None
        place = "inputs" if layer is None else f"layer {layer}"
        record = StoredProjection(
            fingerprint=digest(content, layer, weighting),
            description=f"{model.name}, {place}" + (f" times {weighting}" * bool(weighting)),
            row_bytes=0,
            layer=layer,
            weighting=weighting,
        )
        return cls(record, options, bool(weighting), model.takes(archive), archive=archive)

    @classmethod
    def _of_code(cls, code: Any, version: str | None, options: ModelOptions) -> "GivenProjection":
        if isinstance(code, Projection):
            projector, uses_targets = code.projector(options), code.uses_targets
        elif callable(code):
            projector = Preprocessed(FunctionProjector(code), options.preprocess)
            uses_targets = takes_targets(code)
        else:
            raise InvalidInput(f"projection must be a Projection or a callable, not {code!r}.")
        # Nothing shows whether code has changed, so without a version it counts as new.
        fingerprint = digest("callable", uuid.uuid4() if version is None else version)
        description = (
            f"callable {getattr(code, '__name__', type(code).__name__)}, version {version}"
        )
        description += " and a preprocess function" * callable(options.preprocess)
        record = StoredProjection(fingerprint, description, row_bytes=0)
        return cls(record, options, uses_targets, unstorable=projector)

    @property
    def fingerprint(self) -> str:
        return self.record.fingerprint if self.record else NO_PROJECTION

    @property
    def projects(self) -> bool:
        return self.record is not None

    def projector(self) -> Projector:
        """One that carries the model with it, for use before the store has it."""
        if self.record is None or self.unstorable:
            return self.unstorable or unprojected
        return recorded_projector(self.record, partial(bytes, self.archive or b""), self.options)


def recorded_projector(
    record: StoredProjection, read_archive: Callable[[], bytes], options: ModelOptions
) -> Projector:
    if record.pretrained:
        return PretrainedProjector(record.pretrained, str(record.layer), options)
    return KerasProjector(
        fingerprint=record.fingerprint,
        read_archive=read_archive,
        layer=record.layer,
        weighting=WEIGHTINGS[record.weighting] if record.weighting else None,
        custom_objects=imported_custom_objects(read_archive()),
        options=options,
    )


def _require_fitting(projection: Any, options: ModelOptions) -> None:
    if not (options.preprocess is None or callable(options.preprocess)):
        require_choice("preprocess", options.preprocess, PREPROCESSORS)
    if projection is None and options.preprocess not in (None, "none"):
        raise InvalidInput("preprocess needs a model; without one, pixels count as they are.")
    if options.preprocess is not None and has_own_transform(projection):
        raise InvalidInput("This model prepares its own inputs, so it takes no preprocess.")


def has_own_transform(projection: Any) -> bool:
    return isinstance(projection, PretrainedProjection) or (
        isinstance(projection, ModelProjection) and projection.transform is not None
    )


def _pretrained_record(projection: PretrainedProjection) -> StoredProjection:
    model, layer = projection.model, projection.layer
    # Pages show the description, and are sent around, so it has no path.
    name = model.name.rpartition("/")[2] if model.name.startswith("/") else model.name
    return StoredProjection(
        fingerprint=digest(model.revision, layer),
        description=f"{name} at revision {model.revision[:12]}, layer {layer}",
        row_bytes=0,
        layer=layer,
        pretrained=model,
    )


def _with_options(record: StoredProjection, options: ModelOptions) -> StoredProjection:
    name = None if callable(options.preprocess) else options.preprocess
    fingerprint = digest(record.fingerprint, name) if name else record.fingerprint
    if options.output is not None:
        fingerprint = digest(fingerprint, "output", options.output)
    return replace(record, fingerprint=fingerprint, preprocess=name, chosen_output=options.output)


class ModelFile(NamedTuple):
    """A model as the command line and job files give it: a path, or `hf:` and a name or folder."""

    path: str
    layer: Layer = None  # by default the last build's, or else "penultimate"

    def projection(self, stored: StoredProjection | None) -> Projection:
        is_pretrained = self.path.startswith(HUB_PREFIX)
        layer: Layer = "penultimate"
        if self.layer is not None:
            layer = self.layer
        elif stored and (
            stored.pretrained if is_pretrained else stored.model and not stored.weighting
        ):
            layer = stored.layer  # The last build's model was of the same kind.
        if not is_pretrained:
            return ModelProjection(self.path, layer, None)
        name, _, revision = self.path.removeprefix(HUB_PREFIX).partition("@")
        return PretrainedProjection(name, str(layer), revision=revision or None)


def kept_projection(storage: Storage, stored: StoredProjection) -> Projection | None:
    """The model that a store holds or names, for a build that is given no other."""
    if stored.pretrained:
        return PretrainedProjection(stored.pretrained, str(stored.layer))
    return _KeptModel(storage, stored, stored.model) if stored.model else None


class _KeptModel(ModelProjection):
    def __init__(self, storage: Storage, stored: StoredProjection, model: File) -> None:
        weighting = WEIGHTINGS[stored.weighting] if stored.weighting else None
        super().__init__(
            re.sub(", (layer |inputs).*", "", stored.description), stored.layer, weighting
        )
        try:
            self._archive = read_file(storage, model).tobytes()
        except DamagedStore as error:
            raise StorageError(f"{error} Give the model again (--model) to repair it.") from error

    def archive(self) -> bytes:
        return self._archive
