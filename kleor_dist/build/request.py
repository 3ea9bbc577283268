"""What a build is asked to make: the options that were given, over those that the store keeps."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from kleor_dist.build import settings
from kleor_dist.build.inputs import for_projection
from kleor_dist.build.options import BuildOptions
from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.distance_names import distance_name
from kleor_dist.models.base import ModelOptions
from kleor_dist.models.classifiers.stored import GivenClassifier
from kleor_dist.models.generic import Projection
from kleor_dist.models.given import GivenProjection, ModelFile, kept_projection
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
    classifier: GivenClassifier | None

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
        kept_base = None if given.get("reset") else base
        if isinstance(given.get("projection"), ModelFile):
            given["projection"] = given["projection"].projection(kept_base and kept_base.projection)
        if isinstance(given.get("projection"), Projection):
            given = given["projection"].options | given
        kept = settings.inherited(given, base)
        values: dict[str, Any] = checked(BuildOptions, {**kept, **given})
        classifier = GivenClassifier.of(values["classifier"])
        options = ModelOptions(
            device, values["preprocess"], None if classifier else values["output"]
        )
        projection = GivenProjection.of(
            _projection(given, storage, kept_base), values["projection_version"], options
        )
        roles, given_roles = sort_roles({role: values[role] for role in ROLES})
        reading = Reading(
            roles=roles,
            features=values["features"] or (),
            categorical=values["categorical"] or (),
            metadata=values["metadata"] or (),
            skip_errors=values["on_error"] == "skip",
            for_classifier=classifier.estimator.columns if classifier else None,
            **{name: values[name] for name in options_of(FileOptions)},
        )
        reading = for_projection(reading, projection, cast(BuildOptions, values), cases)
        if options.output is not None and projection.takes is None:
            raise InvalidInput("output chooses among a model's outputs, and there is no model.")
        if values["weights"] and projection.projects:
            raise InvalidInput("weights are for a table's own columns, and a projection has none.")
        return cls(
            cases,
            cast(BuildOptions, values),
            tuple(kept),
            reading,
            given_roles,
            projection,
            classifier,
        )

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
    if "projection" in given or stored is None:
        return given.get("projection")
    if stored.is_callable:
        raise settings.not_kept("projection", f"the {stored.description}")
    return kept_projection(storage, stored)
