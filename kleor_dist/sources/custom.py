"""A user's own source."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from kleor_dist.errors import InvalidInput
from kleor_dist.schema import Reading
from kleor_dist.sources.array_files import NamedArrays
from kleor_dist.sources.base import WHOLE, Batch, Cases, Extent, ShardSize, without_images
from kleor_dist.sources.checks import as_array


@runtime_checkable
class ShardedSource(Protocol):
    """Cases from anywhere, in named pieces. It is pickled, and `read` runs on the workers."""

    def shards(self) -> Mapping[str, str]:
        """Each piece's name, and a text that changes whenever its content does ("" if unknown)."""

    def read(self, name: str) -> Any:
        """A data frame, or a dict of `inputs` and any of `targets`, `labels` and `ids`."""


@dataclass(frozen=True)
class CustomSource:
    own: ShardedSource
    asked: Reading
    locations = ()
    splits_on_workers = True

    @property
    def reading(self) -> Reading:
        return without_images(self.asked)

    def list(self) -> dict[str, str]:
        shards = dict(self.own.shards())
        if not all(
            name and isinstance(name, str) and isinstance(shards[name], str) for name in shards
        ):
            raise InvalidInput("shards() must map names to fingerprints, both of them text.")
        return dict(sorted(shards.items()))

    def split(self, size: ShardSize, file: str, fingerprint: str) -> Sequence["CustomPart"]:
        survey = self.open(file).survey()._replace(stride=WHOLE)
        return [CustomPart(extent, self) for extent in survey.extents(size, file, fingerprint)]

    def fetch(self, file: str, start: int, stop: int) -> Batch:
        return next(self.open(file).batches(start, stop, stop - start))

    def open(self, name: str) -> Cases:
        content = self.own.read(name)
        if isinstance(content, Mapping):
            arrays = {key: as_array(content[key], f"{key!r} of {name}") for key in content}
            return NamedArrays(name, arrays, self.reading)
        from kleor_dist.sources.frames import HeldTable

        return HeldTable(content, self.reading, name)


@dataclass(frozen=True)
class CustomPart:
    extent: Extent
    source: CustomSource

    def read(self) -> Iterator[Batch]:
        extent = self.extent
        cases = self.source.open(extent.file)
        if cases.survey().rows != extent.stop:
            raise InvalidInput(f"{extent.file} changed its length while it was being read.")
        return cases.batches(extent.start, extent.stop, extent.shard_rows)
