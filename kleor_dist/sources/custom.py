"""A user's own source."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import as_array
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import WHOLE, Extent, ShardSize, Survey, batches_at, without_images
from kleor_dist.sources.formats.arrays import NamedArrays

if TYPE_CHECKING:
    from kleor_dist.sources.frames import FrameReader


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
    passed_over: ClassVar[Mapping[str, str]] = {}
    surveys_on_workers = True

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

    def survey(self, file: str) -> Survey:
        return self.open(file, self.reading).survey()._replace(stride=WHOLE)

    def split(
        self, size: ShardSize, file: str, fingerprint: str, survey: Survey
    ) -> Sequence["CustomPart"]:
        return [CustomPart(extent, self) for extent in survey.extents(size, file, fingerprint)]

    def fetch(self, file: str, shards: Sequence[slice]) -> Iterator[RawBatch | None]:
        return batches_at(self.open(file, self.reading), shards)

    def open(self, name: str, reading: Reading) -> "NamedArrays | FrameReader":
        content = self.own.read(name)
        if isinstance(content, Mapping):
            arrays = {key: as_array(content[key], f"{key!r} of {name}") for key in content}
            return NamedArrays(name, arrays, reading)
        from kleor_dist.sources.frames import FrameReader

        return FrameReader(content, reading, name)


@dataclass(frozen=True)
class CustomPart:
    extent: Extent
    source: CustomSource

    def read(self, reading: Reading) -> Iterator[RawBatch]:
        extent = self.extent
        reader = self.source.open(extent.file, reading)
        if len(reader) != extent.stop:
            raise InvalidInput(f"{extent.file} changed its length while it was being read.")
        return reader.batches(extent.start, extent.stop, extent.shard_rows)
