"""What a build is asked to make: the options that were given, over those that the store keeps."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from kleor_dist.build import settings
from kleor_dist.build.options import BuildOptions
from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.distance_names import distance_name
from kleor_dist.limits import MAX_IMAGE_PIXELS, MAX_WIDTH
from kleor_dist.models.preprocessing import image_shape
from kleor_dist.models.stored import GivenProjection, KeptModel, ModelFile
from kleor_dist.options import FileOptions, checked, options_of
from kleor_dist.schema.given import is_npy_path
from kleor_dist.schema.reading import ROLES, Reading
from kleor_dist.sources import is_table, open_source
from kleor_dist.sources.base import Source
from kleor_dist.sources.files import Files, sort_roles
from kleor_dist.sources.image_folders import Grouping
from kleor_dist.store.fs import Storage, absolute
from kleor_dist.store.manifest import Contents


@dataclass(frozen=True)
class BuildRequest:
    cases: Any
    options: BuildOptions  # every one
    inherited: tuple[str, ...]  # the options that come from the last build
    reading: Reading
    given_roles: dict[str, np.ndarray]  # those with a value for every case, and not a column
    projection: GivenProjection

    @classmethod
    def of(
        cls,
        cases: Any,
        given: Mapping[str, Any],
        storage: Storage,
        base: Contents | None,
        device: str,
    ) -> "BuildRequest":
        given = {**(cases.options if isinstance(cases, Files) else {}), **given}
        given |= _own_columns(cases, given)
        checked(BuildOptions, given)  # A mistake in these comes before any missing setting.
        kept = settings.inherited(given, base)
        values: dict[str, Any] = checked(BuildOptions, {**kept, **given})
        projection = GivenProjection.of(
            _projection(given, storage, None if values["reset"] else base),
            values["projection_version"],
            device,
            values["preprocess"],
        )
        roles, given_roles = sort_roles({role: values[role] for role in ROLES})
        reading = Reading(
            roles=roles,
            features=values["features"] or (),
            categorical=values["categorical"] or (),
            metadata=values["metadata"] or (),
            image_shape=image_shape(values["image_size"], projection.input_shape),
            skip_errors=values["on_error"] == "skip",
            for_model=projection.projects,
            **{name: values[name] for name in options_of(FileOptions)},
        )
        if values["weights"] and projection.projects:
            raise InvalidInput("weights are for a table's own columns, and a projection has none.")
        return cls(cases, cast(BuildOptions, values), tuple(kept), reading, given_roles, projection)

    @property
    def distance(self) -> str:
        return distance_name(self.options["distance"])

    @property
    def local_role_files(self) -> list[str]:
        given = [dict[str, Any](self.options)[role] for role in ROLES]
        return list(filter(os.path.isfile, map(absolute, filter(is_npy_path, given))))

    @property
    def projects_given_targets(self) -> bool:
        """Then a file's features can change while the file does not."""
        return self.projection.uses_targets and "targets" in self.given_roles

    def open_source(self, storage: Storage, base: Contents | None) -> Source:
        """Images keep the size and the groups of the last build, so that a new one moves none."""
        reading, starts, shard_rows = self.reading, [], self.options["shard_rows"]
        if base and (last := base.reading.image_shape):
            asked = reading.image_shape
            dropped = "image_size" in base.settings and not self.options["image_size"]
            if not dropped and (asked or bool(base.projection) == self.projection.projects):
                lengths = zip(asked or last, (*last, 0), strict=False)
                reading = replace(reading, image_shape=tuple(new or old for new, old in lengths))
            if shard_rows == base.shard_rows:
                starts = list(dict.fromkeys(shard.file for shard in base.shards))
        return open_source(self.cases, reading, storage.url, Grouping(shard_rows, starts))

    def require_usable_images(self, shape: tuple[int, ...]) -> None:
        given = self.projection
        if given.is_model and not given.is_preprocessed:
            raise InvalidInput(
                "Say which pixel range the model was trained on, as preprocess (--preprocess): "
                '"none" for 0 to 255, "0-1", "imagenet", or from Python any function.'
            )
        if math.prod(shape) > (MAX_IMAGE_PIXELS if given.projects else MAX_WIDTH):
            raise InvalidInput(
                f"Images of shape {shape} exceed the limit of {MAX_WIDTH:,} features; "
                "give a smaller image_size (--image-size)."
            )

    def require_rows(self, rows: int) -> None:
        if rows == 0:
            raise InvalidInput("The source has no cases.")
        for role, values in self.given_roles.items():
            if len(values) != rows:
                raise InvalidInput(
                    f"There are {rows:,} cases but {len(values):,} {role}; give one for each."
                )


def _own_columns(cases: Any, given: Mapping[str, Any]) -> dict[str, str]:
    """`targets=frame.y` means `targets="y"`, or the classes would be among the features."""
    if not (is_table(cases) and hasattr(cases, "iat")) or given.get("features"):  # pandas only
        return {}
    names = {role: getattr(given.get(role), "name", None) for role in ROLES}
    return {
        role: str(name)
        for role, name in names.items()
        if name is not None and name in cases.columns and given[role].equals(cases[name])
    }


def _projection(given: Mapping[str, Any], storage: Storage, base: Contents | None) -> Any:
    stored = base.projection if base else None
    if isinstance(projection := given.get("projection"), ModelFile):
        return projection.projection(stored)
    if "projection" in given or stored is None:
        return projection
    if stored.model is None:
        raise settings.not_kept("projection", f"the {stored.description}")
    return KeptModel(storage, stored, stored.model)
