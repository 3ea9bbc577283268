"""The records that make up a version of a store."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.schema.predictions import ModelOutput
from kleor_dist.schema.profiles import Profile
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.records import BatchColumn, Schema

TEXT = "string"
# In `Contents.settings`, for what no store holds and the next build has to be given again.
VALUES_NOT_KEPT, FUNCTION_NOT_KEPT = {"not kept": "values"}, {"not kept": "a function"}
CLASSIFIER_NOT_KEPT = {"not kept": "a model"}


class File(Struct, frozen=True, array_like=True):
    path: str
    size: int
    checksum: str


class StoredArray(Struct, frozen=True):
    """A zarr array of one uncompressed chunk."""

    shape: tuple[int, ...]
    dtype: str
    metadata: File
    chunk: File

    @property
    def files(self) -> tuple[File, File]:
        return self.metadata, self.chunk


class Classes(Struct, frozen=True):
    """A class id or name for each case."""

    keys: StoredArray
    count: int  # the width of the one-hot rows or scores they came from; 0 if given as keys


class Projected(Struct, frozen=True, omit_defaults=True):
    """What one pass through the projection made of a shard's inputs."""

    features: StoredArray
    predictions: Classes | None
    scores: StoredArray | None = None  # as in `Scored`
    unreadable: tuple[tuple[int, str], ...] = ()  # the images that the model's decoder refused

    @property
    def files(self) -> tuple[File, ...]:
        arrays = self.features, self.predictions and self.predictions.keys, self.scores
        return tuple(file for array in arrays if array for file in array.files)


class Shard(Struct, frozen=True, omit_defaults=True):
    """Consecutive cases of one source file."""

    file: str
    fingerprint: str
    offset: int
    input_shape: tuple[int, ...]
    input_dtype: str
    input_digest: str
    projected: Projected
    projected_from: str = ""  # if the projection took the targets too: a digest of both
    targets: Classes | None = None
    confidence: StoredArray | None = None  # the model's, in each class, if it gave the classes
    labels: StoredArray | None = None
    ids: StoredArray | None = None
    unlabelled: StoredArray | None = None  # a flag for each row, if any lacks a label
    metadata: tuple[StoredArray, ...] = ()  # in the schema's order
    columns: tuple[BatchColumn, ...] = ()  # of a table
    scaling: str = (
        ""  # of a table that is searched by its columns: a digest of their layout and codes
    )
    profile: str = ""  # its file's, as a key of `Contents.profiles`
    skipped: tuple[tuple[int, str], ...] = ()  # ineligible rows: offset in the shard, and reason
    images: StoredArray | None = None  # "digest name" of each, so that one can be fetched alone
    frame: StoredArray | None = None  # of a table that has a classifier; see `frames.py`

    @property
    def features(self) -> StoredArray:
        return self.projected.features

    @property
    def rows(self) -> int:
        return self.features.shape[0]

    @property
    def eligible(self) -> np.ndarray:
        """The offsets of the rows that were not skipped."""
        return np.delete(np.arange(self.rows), [offset for offset, _ in self.skipped])

    @property
    def row_bytes(self) -> int:
        return math.prod(self.features.shape[1:]) * np.dtype(self.features.dtype).itemsize

    @property
    def classes(self) -> Classes | None:
        return self.targets or self.projected.predictions

    @property
    def key(self) -> str:
        """Names all that a partition holds of the shard, whatever row the shard starts at."""
        paths = self.features.chunk.path, self.classes and self.classes.keys.chunk.path
        categories = [column.categories for column in self.columns]
        extras = filter(None, (categories, self.scaling, self.skipped))
        return digest(self.file, self.offset, *paths, *extras)

    @property
    def files(self) -> Iterator[File]:
        yield from self.projected.files
        roles = self.targets and self.targets.keys, self.labels, self.unlabelled, self.ids
        for array in (*roles, self.confidence, *self.metadata, self.images, self.frame):
            if array:
                yield from array.files


class StoredPartition(Struct, frozen=True):
    """A search layout. In format 1 it may hold shards that have left, and a search masks those."""

    shard_keys: tuple[str, ...]
    rows: int
    cells: File
    exact: File

    @property
    def files(self) -> tuple[File, File]:
        return self.cells, self.exact

    @property
    def size(self) -> int:
        return self.cells.size + self.exact.size


class Pretrained(Struct, frozen=True):
    name: str  # on the hub; or a folder's absolute path
    revision: str  # a commit; or a digest of the folder's files


class StoredProjection(Struct, frozen=True, omit_defaults=True):
    """A model and its layer, or what a callable made of a few sample rows."""

    fingerprint: str
    description: str
    row_bytes: int
    model: File | None = None
    layer: str | int | None = -1
    weighting: str | None = None
    preprocess: str | None = None
    pretrained: Pretrained | None = None
    chosen_output: str | int | None = None  # the option `output`
    output: ModelOutput | None = None  # Format 1 recorded none.
    revised: bool = False  # Format 1 took other features or classes from this same model.
    sample_inputs: StoredArray | None = field(default=None, name="probe_inputs")
    sample_targets: StoredArray | None = field(default=None, name="probe_targets")
    sample_features: StoredArray | None = field(default=None, name="probe_features")

    @property
    def is_callable(self) -> bool:
        return not (self.model or self.pretrained)

    @property
    def key(self) -> str:
        """Names all that decides what it makes of an input."""
        return digest(self.fingerprint, "revised") if self.revised else self.fingerprint

    def without_sample(self) -> "StoredProjection":
        return replace(self, sample_inputs=None, sample_targets=None, sample_features=None)

    @property
    def files(self) -> Iterator[File]:
        if self.model:
            yield self.model
        for array in (self.sample_inputs, self.sample_targets, self.sample_features):
            if array:
                yield from array.files


class StoredClassifier(Struct, frozen=True, omit_defaults=True):
    """Enough to know a classifier again. No store holds one."""

    fingerprint: str  # of its file; "" for an object, which matches none
    description: str
    output: ModelOutput
    sample: StoredArray  # a few inputs; a table's as the bytes of an Arrow stream
    sample_answers: StoredArray  # what it made of them: classes as text, or numbers
    chosen_output: str | int | None = None
    trims_text: bool = False  # It knows the categories without the blanks around them.

    @property
    def files(self) -> tuple[File, ...]:
        return *self.sample.files, *self.sample_answers.files


class Contents(Struct, frozen=True, omit_defaults=True):
    """What a version holds. A build that arrives at equal contents commits nothing."""

    distance: str
    projection: StoredProjection | None
    source: tuple[str, ...]  # paths or patterns; none for arrays
    reading: Reading
    shard_rows: int | None
    shards: tuple[Shard, ...] = ()
    partitions: tuple[StoredPartition, ...] = ()  # A few small shards may be in none.
    schema: Schema = Schema()
    profiles: dict[str, Profile] = {}  # of the source's files; many files may share one
    settings: dict[str, Any] = {}  # the build's options, but for those at their defaults
    classifier: StoredClassifier | None = None

    @property
    def predicts(self) -> bool:
        """Whether a query's class can be left to a model or a classifier."""
        output = self.projection and self.projection.output
        is_cut = bool(output and output.can_be_cut and self.schema.thresholds)
        return bool(
            self.classifier or is_cut or (self.shards and self.shards[0].projected.predictions)
        )

    @property
    def has_labels(self) -> bool:
        return any(shard.labels for shard in self.shards[:1])

    @property
    def classes_were_given(self) -> bool:
        """Rather than predicted. Format 1 recorded no roles, so its shards have to tell."""
        is_derived = self.classifier or (self.schema.thresholds and self.projection)
        has_targets = bool(self.shards and self.shards[0].targets)
        return "targets" in self.schema.roles or (has_targets and not is_derived)

    @property
    def labels_are_classes(self) -> bool:
        has_classes = bool(self.shards and self.shards[0].targets)
        return has_classes and "targets" not in self.schema.roles and not self.predicts

    @property
    def queries_go_by_label(self) -> bool:
        """Whether a query that is given no class takes its label for one."""
        is_plain = not (self.reading.image_shape or self.schema.text)
        return self.labels_are_classes if is_plain else not self.predicts

    @property
    def searches_columns(self) -> bool:
        """Whether it is a table whose own columns are the features."""
        return bool(self.schema.columns) and self.projection is None

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def files(self) -> Iterator[File]:
        for holder in (self.projection, self.classifier, *self.shards, *self.partitions):
            if holder:
                yield from holder.files


class BuildReport(Struct, frozen=True):
    """What one run of a build did."""

    shards_projected: int = 0
    shards_reused: int = 0
    partitions_built: int = 0
    projected_on: tuple[str, ...] = ()  # devices
    rescaled_columns: tuple[str, ...] = ()  # whose range, categories or weight changed
    changed_settings: tuple[str, ...] = ()
    passed_over: dict[str, str] = {}  # the first few files and folders that were left out, and why


class ShardList(Struct, frozen=True, omit_defaults=True):
    """Some of a version's shards, in a file that later versions share. See `shard_lists.py`."""

    file: File
    shards: tuple[Shard, ...] = ()


class Manifest(Struct, frozen=True):
    version: int
    created: str
    writer: str  # unique, so that no two manifests are equal
    build: BuildReport
    contents: Contents
    shard_lists: tuple[ShardList, ...] = ()

    @property
    def files(self) -> Iterator[File]:
        yield from (each.file for each in self.shard_lists)
        yield from self.contents.files
