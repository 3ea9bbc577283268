"""Cases that are fetched one by one: a PyTorch `Dataset`, or images in a list or Hugging Face's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest, to_numpy
from kleor_dist.errors import InvalidInput, NoSuchColumn
from kleor_dist.execution.pools import model_pool
from kleor_dist.images.pictures import is_pil_image
from kleor_dist.models.batches import on_rows
from kleor_dist.models.projecting import naming_batches
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import Origin, check_inputs
from kleor_dist.schema.profiles import Profile, profile_of
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import Extent, ShardSize, Survey, without_images
from kleor_dist.sources.images import Entry, Images

_NAME = "The dataset"
_SURVEYED_ITEMS, _REPEATED_ITEMS = 64, 16


class Items:
    """Of anything that gives an input, or an input and its label, for each index."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def load(self, rows: Sequence[int]) -> tuple[list[Any], list[Any] | None]:
        """Inputs, and their labels if they have any."""
        with naming_batches(None, Origin(_NAME), "dataset"):
            items = model_pool().map(lambda row: on_rows(self._item, np.array([row])), rows)
            inputs, labels = zip(*items, strict=True)
        return list(inputs), None if labels[0] is None else list(labels)

    def _item(self, row: np.ndarray) -> tuple[Any, Any]:
        item = self._dataset[row.item()]
        parts = item if isinstance(item, tuple) else (item,)
        if len(parts) > 2 or isinstance(parts[0], Mapping | str):
            raise InvalidInput(
                f"{_NAME} gives a {type(item).__name__} of {len(item)} for each case; make it give "
                "an input, or an input and its label."
            )
        own = parts[0] if is_pil_image(parts[0]) else to_numpy(parts[0])
        if len(parts) == 1:
            return own, None
        label, names = to_numpy(parts[1]).tolist(), self.class_names
        return own, names[label] if names and isinstance(label, int) and 0 <= label < len(
            names
        ) else label

    @property
    def class_names(self) -> Sequence[str]:
        """As torchvision's datasets have them, unless their labels are transformed."""
        dataset = self._dataset
        while hasattr(dataset, "indices"):  # A subset.
            dataset = dataset.dataset
        names = getattr(dataset, "classes", ())
        is_plain = not getattr(dataset, "target_transform", None) and isinstance(names, list)
        return names if is_plain and all(isinstance(name, str) for name in names) else ()

    def require_repeatable(self) -> None:
        rows = range(min(len(self), _REPEATED_ITEMS))
        first, second = (digest(*map(np.asarray, self.load(rows)[0])) for _ in range(2))
        if first != second:
            raise InvalidInput(
                f"{_NAME} gives another input each time for one index, as when it augments. Give "
                "it the transform that you evaluate with."
            )

    def reader(self, rows: Sequence[int], reading: Reading) -> "Images | _Arrays":
        inputs, labels = self.load(rows)
        labels = labels if "labels" in reading.roles else None  # They may be given apart.
        declared = {"labels": self.class_names} if self.class_names and labels else {}
        if not is_pil_image(inputs[0]):
            return _Arrays(rows[0], inputs, labels, declared)
        fields = [{"labels": label} for label in labels] if labels else [{}] * len(rows)
        entries = [
            Entry(f"{row}", f"{_NAME}, row {row}", image.copy, own, 3 * image.width * image.height)
            for row, image, own in zip(rows, inputs, fields, strict=True)
        ]
        return Images(_NAME, partial(iter, entries), reading, rows[0], declared)


class ImageRows:
    """Of a Hugging Face dataset with a column of images."""

    def __init__(self, dataset: Any, column: str) -> None:
        self._dataset, self._column = dataset.with_format("arrow"), column

    def __len__(self) -> int:
        return len(self._dataset)

    def require_repeatable(self) -> None:
        """Its rows are stored, and no transform is applied to them."""

    def reader(self, rows: Sequence[int], reading: Reading) -> Images:
        from kleor_dist.sources.hugging_face import declared_names, image_entries

        table, declared = self._dataset[list(rows)], declared_names(self._dataset.data.schema)
        images = partial(table.column, self._column)
        size = table.nbytes // len(rows)
        entries = partial(
            image_entries,
            _NAME,
            rows[0],
            table,
            images,
            reading,
            declared,
            mean_size=size,
            follows_paths=True,
        )
        return Images(_NAME, entries, reading, rows[0], declared)


@dataclass(frozen=True)
class _Arrays:
    first: int
    inputs: list[np.ndarray]
    labels: list[Any] | None
    class_names: Mapping[str, Sequence[str]]

    def survey(self, reading: Reading) -> Survey:
        raw = self.batch()
        assert raw.inputs is not None
        return Survey(raw.rows, profile_of(raw, reading), raw.inputs.shape[1:], raw.inputs.dtype)

    def batch(self) -> RawBatch:
        if len(shapes := {each.shape for each in self.inputs}) > 1:
            raise InvalidInput(
                f"All cases must have one shape; the dataset has {sorted(shapes)[:2]}."
            )
        inputs = np.stack(self.inputs)
        check_inputs(inputs.shape, inputs.dtype, "The dataset's inputs")
        roles = {"labels": np.array(self.labels)} if self.labels else {}
        return RawBatch(
            Origin(_NAME, self.first), len(inputs), inputs, roles, class_names=self.class_names
        )


def _read(items: Items | ImageRows, start: int, stop: int, reading: Reading) -> RawBatch:
    reader = items.reader(range(start, stop), reading)
    if isinstance(reader, _Arrays):
        return reader.batch()
    return next(reader.batches(start, stop, stop - start))


@dataclass(frozen=True)
class DatasetPart:
    extent: Extent
    items: Items | ImageRows

    def read(self, reading: Reading) -> Iterator[RawBatch]:
        yield _read(self.items, self.extent.start, self.extent.stop, reading)


class DatasetSource:
    """Its first items show what all are like. Each shard is hashed as it is read."""

    locations: tuple[str, ...] = ()
    passed_over: Mapping[str, str] = {}
    surveys_on_workers = False

    def __init__(self, items: Items | ImageRows, reading: Reading) -> None:
        if isinstance(items, Items) and reading.named_columns and not reading.of_queries:
            raise NoSuchColumn(
                f"{_NAME} has no column {reading.named_columns[0]!r}; pass the values themselves."
            )
        self._items, self.reading = items, reading

    def list(self) -> dict[str, str]:
        if len(self._items):
            self._items.require_repeatable()
            reader = self._items.reader(range(1), self.reading)
            shape = reader.settled_shape() if isinstance(reader, Images) else None
            self.reading = (
                replace(self.reading, image_shape=shape) if shape else without_images(self.reading)
            )
        return {"": ""}

    def survey(self, file: str) -> Survey:
        if not (rows := len(self._items)):
            return Survey(0, Profile())
        reader = self._items.reader(range(min(rows, _SURVEYED_ITEMS)), self.reading)
        survey = reader.survey() if isinstance(reader, Images) else reader.survey(self.reading)
        return survey._replace(rows=rows, stride=1)

    def split(
        self, size: ShardSize, file: str, fingerprint: str, survey: Survey
    ) -> Sequence[DatasetPart]:
        return [DatasetPart(each, self._items) for each in survey.extents(size, file, fingerprint)]

    def fetch(self, file: str, shards: Sequence[slice]) -> Iterator[RawBatch | None]:
        for start, stop in ((shard.start, shard.stop) for shard in shards):
            yield (
                _read(self._items, start, stop, self.reading) if stop <= len(self._items) else None
            )

    def fetch_images(self, file: str, names: Sequence[str]) -> dict[str, Any]:
        present = [name for name in names if int(name) < len(self._items)]
        readers = {name: self._items.reader([int(name)], self.reading) for name in present}
        return {n: r.pick([n])[n] for n, r in readers.items() if isinstance(r, Images)}
