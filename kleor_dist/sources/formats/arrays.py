"""Readers for .npy and .npz, which take a range of rows and never unpickle."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any, Protocol

import numpy as np
from msgspec.structs import replace

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import Origin, check_inputs
from kleor_dist.schema.keys import Trait
from kleor_dist.schema.profiles import profile_of
from kleor_dist.schema.reading import Choice, Reading, require_name
from kleor_dist.sources.base import WHOLE, Survey
from kleor_dist.store.fs import Storage
from kleor_dist.store.fs.npy import read_header

INPUTS = "inputs"
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


class Rows(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


@dataclass(frozen=True)
class NamedArrays:
    """Cases as an array called `inputs`, beside one for each role."""

    name: str
    arrays: Mapping[str, Rows]
    reading: Reading
    stride: int = WHOLE

    def __len__(self) -> int:
        return self._choose()[0].shape[0]

    def survey(self) -> Survey:
        inputs, choice = self._choose()
        # Where the type says enough, a source of many small files is spared a read of each.
        unread = {role for role, name in choice.roles.items() if _is_plain(role, self.arrays[name])}
        rest = choice._replace(roles={r: n for r, n in choice.roles.items() if r not in unread})
        found = profile_of(self._batch(rest, slice(0, inputs.shape[0]), None), self.reading)
        roles = dict.fromkeys(sorted(unread), (Trait.UNREAD,)) | found.roles
        profile = replace(found, roles=roles, notes=tuple(choice.notes))
        return Survey(inputs.shape[0], profile, inputs.shape[1:], inputs.dtype, self.stride)

    def batches(self, start: int, stop: int, step: int) -> Iterator[RawBatch]:
        inputs, choice = self._choose()
        for first in range(start, stop, step):
            rows = slice(first, min(first + step, stop))
            yield self._batch(choice, rows, inputs[rows])

    def _batch(self, choice: Choice, rows: slice, inputs: np.ndarray | None) -> RawBatch:
        return RawBatch(
            Origin(self.name, rows.start),
            rows.stop - rows.start,
            inputs,
            roles={role: self.arrays[name][rows] for role, name in choice.roles.items()},
            role_columns=choice.roles,
            columns={asked: self.arrays[name][rows] for asked, name in choice.columns.items()},
        )

    def _choose(self) -> tuple[Rows, Choice]:
        chosen, *others = self.reading.features or (INPUTS,)
        if self.reading.of_queries and (others or chosen not in self.arrays):
            chosen = INPUTS
        elif others:
            raise InvalidInput(f"{self.name} holds arrays; only tables have feature columns.")
        inputs = self.arrays[require_name(chosen, self.arrays, self.name)]
        check_inputs(inputs.shape, inputs.dtype, f"The inputs of {self.name}")
        choice = self.reading.choose(list(self.arrays), self.name, table=False)
        for name in (*choice.roles.values(), *choice.columns.values()):
            if self.arrays[name].shape[:1] != inputs.shape[:1]:
                raise InvalidInput(
                    f"{self.name} has {inputs.shape[0]:,} inputs, but its {name!r} has shape "
                    f"{self.arrays[name].shape}; give one for each input."
                )
        return inputs, choice


def _is_plain(role: str, array: Rows) -> bool:
    """Labels in whole numbers are still read, to see whether -1 is among them."""
    scores = array.dtype.kind in "biuf" and math.prod(array.shape[1:]) > 1
    return scores or (array.dtype.kind in "iu" and role != "labels")


@contextmanager
def open_npy(storage: Storage, path: str, reading: Reading) -> Iterator[NamedArrays]:
    with storage.open(path) as file:
        yield NamedArrays(path, {INPUTS: _NpyRows(file)}, reading, stride=1)


@contextmanager
def open_npz(storage: Storage, path: str, reading: Reading) -> Iterator[NamedArrays]:
    with storage.open(path) as file, zipfile.ZipFile(file) as archive, ExitStack() as stack:
        arrays = {
            name.removesuffix(".npy"): _NpyRows(stack.enter_context(archive.open(name)))
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        yield NamedArrays(path, arrays, reading)


class _NpyRows:
    def __init__(self, file: IO[bytes]) -> None:
        self.shape, self._by_column, self.dtype = read_header(file)
        self._file, self._start = file, file.tell()

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects; save text with .astype(str)")
        start, stop, _ = rows.indices(self.shape[0])
        count, shape = max(0, stop - start), self.shape[1:]
        width = math.prod(shape)
        if not self._by_column:
            return self._read(start * width, count * width).reshape(count, *shape)
        columns = [self._read(i * self.shape[0] + start, count) for i in range(width)]
        return np.ascontiguousarray(np.reshape(columns, (*shape[::-1], count)).T)

    def _read(self, first: int, count: int) -> np.ndarray:
        self._file.seek(self._start + first * self.dtype.itemsize)
        values = np.empty(count, self.dtype)
        if self._file.readinto(values.view(np.uint8).data) != values.nbytes:  # type: ignore[attr-defined]
            raise EOFError("it is cut short")
        return values
