"""One version of a store, looked up by row."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import groupby, starmap
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from kleor_dist.arrays import as_text, object_array
from kleor_dist.errors import InvalidInput, NotFound
from kleor_dist.schema.features import to_values
from kleor_dist.schema.records import Kind, Vocabulary
from kleor_dist.store.classes import count_classes, named_classes, read_labels, with_counts
from kleor_dist.store.fs import FileInfo, Storage
from kleor_dist.store.fs.disk import Disk
from kleor_dist.store.manifest import TEXT, BuildReport, Contents, Manifest, Shard, StoredArray
from kleor_dist.store.reruns import last_run
from kleor_dist.store.versions import reading_version, reopen_manifest
from kleor_dist.store.zarr_arrays import read_array, read_text

Wanted = tuple[Shard, np.ndarray]  # some offsets in it
Picker = Callable[[Shard, np.ndarray], np.ndarray]
FilePicker = Callable[[Sequence[Wanted]], list[np.ndarray]]

_KEPT_TEXT_BYTES = 2**28


class Catalog:
    def __init__(self, storage: Storage, manifest: Manifest) -> None:
        self.storage, self.version, self.writer = storage, manifest.version, manifest.writer
        vars(self)["manifest"] = manifest

    def __getstate__(self) -> dict[str, object]:
        """A pickle only names the version, and reads it again when it is needed."""
        return {"storage": self.storage, "version": self.version, "writer": self.writer}

    @cached_property
    def manifest(self) -> Manifest:
        return reopen_manifest(self.storage, self.version, self.writer)

    @cached_property
    def contents(self) -> Contents:
        return self.manifest.contents

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.cumsum([0, *(shard.rows for shard in self.contents.shards)])

    @cached_property
    def _checked(self) -> dict[str, FileInfo | None]:
        return {}

    @cached_property
    def _texts(self) -> dict[tuple[str, FileInfo], Any]:
        """Decoded, as a stored array of text can only be read from its start."""
        return {}

    def __len__(self) -> int:
        return int(self.first_rows[-1])

    @property
    def first_shard(self) -> Shard:
        """It shows the shapes and kinds that all the shards have."""
        if not self.contents.shards:
            raise NotFound(
                f"Version {self.version} of {self.storage.url} has no cases; "
                "index a source that has some, or restore an older version."
            )
        return self.contents.shards[0]

    @cached_property
    def skipped(self) -> dict[int, str]:
        """The rows that no search finds, and why."""
        return {
            int(first) + offset: reason
            for shard, first in zip(self.contents.shards, self.first_rows, strict=False)
            for offset, reason in shard.skipped
        }

    def last_build(self) -> BuildReport:
        return last_run(self.storage, self.manifest).report

    def reading(self) -> AbstractContextManager[None]:
        return reading_version(self.storage, self.version, self.writer)

    def read(self, array: StoredArray) -> np.ndarray:
        """A mapped file is hashed only when new or changed, as a caller may need one row of it."""
        path = array.chunk.path
        with self.reading():
            info = self.storage.stat(path) if isinstance(self.storage, Disk) else None
            known = info is not None and self._checked.get(path) == info
            values = read_array(self.storage, array, checksum=not known)
        self._checked[path] = info
        return values

    def take(self, array: StoredArray, offsets: np.ndarray) -> np.ndarray:
        """Text comes as objects, as one long value would otherwise widen them all."""
        if array.dtype != TEXT:
            return self.read(array).take(offsets)
        import pyarrow as pa

        path, kept = array.chunk.path, self._texts
        with self.reading():
            info = self.storage.stat(path) if isinstance(self.storage, Disk) else None
            if info is None or (texts := kept.get((path, info))) is None:
                texts = pa.array(read_text(self.storage, array), pa.large_string())
                if sum(each.nbytes for each in list(kept.values())) > _KEPT_TEXT_BYTES:
                    kept.clear()
                kept.update({(path, info): texts} if info else {})
        return np.asarray(texts.take(offsets))

    def as_rows(self, rows: npt.ArrayLike, name: str) -> np.ndarray:
        numbers = np.asarray(rows)
        if numbers.size and (
            numbers.dtype.kind not in "iu" or numbers.min() < -1 or numbers.max() >= len(self)
        ):
            raise InvalidInput(
                f"{name} must be whole numbers from 0 to {len(self) - 1}, or -1 for none."
            )
        return numbers.astype(np.int64)

    def gather(self, rows: npt.ArrayLike, pick: Picker) -> np.ma.MaskedArray:
        """What `pick` gives for each row, from its shard and offsets; masked where a row is -1."""
        return self.gather_by_file(rows, lambda wanted: list(starmap(pick, wanted)))

    def gather_by_file(self, rows: npt.ArrayLike, pick: FilePicker) -> np.ma.MaskedArray:
        """As `gather`, where `pick` is given all that is wanted of one source file at once."""
        numbers = self.as_rows(rows, "Rows")
        flat, pieces = numbers.ravel(), list[tuple[np.ndarray, np.ndarray]]()
        for _, same_file in groupby(self.by_shard(flat), lambda each: each[0].file):
            shards, places_of_each, offsets = zip(*same_file, strict=True)
            picked = pick(list(zip(shards, offsets, strict=True)))
            pieces += zip(places_of_each, picked, strict=True)
        samples = [values for _, values in pieces] or pick([(self.first_shard, flat[:0])])
        shape, dtype = samples[0].shape[1:], np.result_type(*{each.dtype for each in samples})
        gathered = np.ma.MaskedArray(np.zeros((len(flat), *shape), dtype), mask=True)
        for places, values in pieces:
            gathered[places] = values
        return gathered.reshape((*numbers.shape, *shape))

    @cached_property
    def classes(self) -> Vocabulary | None:
        """None if the cases have no classes."""
        recorded = self.contents.schema.classes
        if recorded is None or recorded.names:
            return recorded
        with self.reading():
            return with_counts(recorded, count_classes(self.storage, self.contents.shards))

    def targets(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """All masked if the cases have no classes."""

        def pick(shard: Shard, offsets: np.ndarray) -> np.ndarray:
            if shard.classes is None:
                return np.ma.MaskedArray(np.zeros(len(offsets), np.int64), mask=True)
            return self.read(shard.classes.keys).take(offsets)

        return self.named(self.gather(rows, pick))

    def named[Keys: np.ndarray](self, keys: Keys) -> Keys:
        shown = named_classes(self.classes, np.ma.getdata(keys))
        return cast(
            Keys,
            np.ma.MaskedArray(shown, keys.mask) if isinstance(keys, np.ma.MaskedArray) else shown,
        )

    def confidence(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        """Masked where no model gave the class, or it gave no probability."""

        def pick(shard: Shard, offsets: np.ndarray) -> np.ndarray:
            if shard.confidence is None:
                return np.ma.MaskedArray(np.zeros(len(offsets), np.float32), mask=True)
            return self.read(shard.confidence).take(offsets)

        return self.gather(rows, pick)

    def labels(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        def pick(shard: Shard, offsets: np.ndarray) -> np.ndarray:
            return read_labels(self.read, shard, self.contents.schema).take(offsets, axis=0)

        return self.gather(rows, pick)

    def metadata(self, rows: npt.ArrayLike) -> dict[str, np.ma.MaskedArray]:
        def pick(position: int, kind: Kind, shard: Shard, offsets: np.ndarray) -> np.ndarray:
            stored = self.take(shard.metadata[position], offsets)
            missing = stored == "" if kind is Kind.TEXT else np.isnan(stored)
            return np.ma.MaskedArray(to_values(stored, kind), missing)

        return {
            column.name: self.gather(rows, partial(pick, position, column.kind))
            for position, column in enumerate(self.contents.schema.metadata)
        }

    def ids(self, rows: npt.ArrayLike) -> np.ma.MaskedArray:
        ids = self.gather(rows, self._ids_in)
        if not ids.dtype.hasobject:
            return ids
        return np.ma.MaskedArray(as_text(ids.filled("")), ids.mask)

    def rows_of(self, ids: npt.ArrayLike) -> np.ndarray:
        """-1 for an id that no case has. Ids are matched by their spelling."""
        import pyarrow as pa
        import pyarrow.compute as pc

        given: np.ndarray = np.ma.asarray(ids, object).filled("")
        spelt = as_text(object_array(list(map(str, given.flat)))).reshape(given.shape)
        wanted, positions = np.unique(spelt, return_inverse=True)
        rows, counts = np.full(len(wanted), -1), np.zeros(len(wanted), np.int64)
        for shard, first in zip(self.contents.shards, self.first_rows, strict=False):
            offsets = shard.eligible
            own = pa.array(self._ids_in(shard, offsets)).cast(pa.string())
            places = pc.index_in(own, pa.array(wanted, pa.string())).fill_null(-1).to_numpy()
            rows[places[places >= 0]] = first + offsets[places >= 0]
            np.add.at(counts, places[places >= 0], 1)
        for name in wanted[counts > 1].tolist():
            raise InvalidInput(f"Several cases have the id {name!r}, so it names no one row.")
        return rows[positions].reshape(spelt.shape)

    def _ids_in(self, shard: Shard, offsets: np.ndarray) -> np.ndarray:
        if shard.ids:
            return self.take(shard.ids, offsets)
        in_file: np.ndarray = offsets + shard.offset
        return np.strings.add(f"{shard.file}:", in_file.astype(str)) if shard.file else in_file

    def by_shard(self, rows: np.ndarray) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
        """Each shard that has any of them, their places among `rows`, and their offsets in it."""
        order = np.argsort(rows)
        edges = np.searchsorted(rows[order], self.first_rows)
        for number in np.flatnonzero(np.diff(edges)):
            places = order[edges[number] : edges[number + 1]]
            yield self.contents.shards[number], places, rows[places] - self.first_rows[number]
