"""Images as cases, wherever they are kept."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import object_array
from kleor_dist.errors import InvalidInput, StorageError
from kleor_dist.execution.pools import model_pool
from kleor_dist.images.decoding import UnreadableImage
from kleor_dist.images.pictures import Picture
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.profiles import merge, profile_of
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import WHOLE, Survey

ANY_SIZE = (0, 0, 3)
_SURVEY_IMAGES = 1024
_LEAST_HELD_BYTES = 2**16


class Entry(NamedTuple):
    name: str  # unique in its file or folder
    path: str  # for messages
    read: Callable[[], Any]  # its file's bytes, or one of Pillow's images
    fields: Mapping[str, Any]
    size: int = 0  # of its file, if that is known


def held_bytes(reading: Reading, file_bytes: float) -> int:
    """What an image counts for in a shard's size. A model's are held as files, up to 128 MiB."""
    if reading.model_decodes:
        return max(_LEAST_HELD_BYTES, int(file_bytes) // 4)
    return math.prod(reading.image_shape or ANY_SIZE)


def advice_on_unreadable(reading: Reading) -> str:
    return "mend or remove it" + ', or pass on_error="skip" (--on-error skip)' * (
        not reading.of_queries
    )


@dataclass(frozen=True)
class Images:
    holder: str
    entries: Callable[[], Iterator[Entry]]
    reading: Reading
    first: int = 0  # the row of the first entry
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # that fields declare
    reads_at_once: bool = False  # Each read is slow, and threads may share the work.
    stride = WHOLE

    def settled_shape(self) -> tuple[int, ...]:
        """The shape asked for, with the first readable image's lengths where none were."""
        height, width, *channels = self.reading.image_shape or ANY_SIZE
        if height and width:
            return height, width, *channels
        for entry in self.entries():
            try:
                image = Picture(_content(entry), entry.path, ANY_SIZE).image(upright=True)
            except UnreadableImage as error:
                self._set_aside(entry, error)
            else:
                return height or image.height, width or image.width, *channels
        raise InvalidInput(f"{self.holder} holds no image that can be read.")

    def survey(self) -> Survey:
        entries, profiles, rows, size = self.entries(), [], 0, 0
        while chosen := list(islice(entries, _SURVEY_IMAGES)):
            profiles.append(profile_of(self._fields(chosen, rows), self.reading))
            rows, size = rows + len(chosen), size + sum(entry.size for entry in chosen)
        held = held_bytes(self.reading, size / max(1, rows))
        return Survey(rows, merge(profiles), self._shape, np.dtype(np.uint8), held_bytes=held)

    def batches(self, start: int, stop: int, step: int) -> Iterator[RawBatch]:
        entries = islice(self.entries(), start - self.first, stop - self.first)
        for first in range(start, stop, step):
            chosen = list(islice(entries, min(step, stop - first)))
            if not chosen:
                return
            each_of = model_pool().map if self.reads_at_once else map
            inputs, reasons = zip(*each_of(self._input_or_reason, chosen), strict=True)
            yield replace(
                self._fields(chosen, first),
                inputs=object_array(inputs) if self.reading.model_decodes else np.stack(inputs),
                skipped={position: why for position, why in enumerate(reasons) if why},
                images=[entry.name for entry in chosen],
            )

    def pick(self, names: Sequence[str]) -> dict[str, Any]:
        wanted = set(names)
        found = islice((entry for entry in self.entries() if entry.name in wanted), len(wanted))
        return {entry.name: self._input_or_reason(entry)[0] for entry in found}

    @property
    def _shape(self) -> tuple[int, ...]:
        if self.reading.image_shape is None:
            raise InvalidInput(f"{self.holder} holds images, unlike the other files.")
        return self.reading.image_shape

    def _input_or_reason(self, entry: Entry) -> tuple[Any, str]:
        """One that is skipped is blank."""
        how, keeps_file = (entry.path, self._shape, self.reading.resize), self.reading.model_decodes
        try:
            picture = Picture(_content(entry), *how)
            return picture if keeps_file else picture.pixels(), ""
        except UnreadableImage as error:
            reason, blank = self._set_aside(entry, error), Picture(b"", *how).blank()
            return blank if keeps_file else blank.pixels().astype(np.uint8), reason

    def _set_aside(self, entry: Entry, error: UnreadableImage) -> str:
        if self.reading.skip_errors:
            return str(error)
        advice = advice_on_unreadable(self.reading)
        raise InvalidInput(f"Cannot read {entry.path}: {error}; {advice}.") from error

    def _fields(self, entries: Sequence[Entry], first: int) -> RawBatch:
        def column(name: str) -> list[Any]:
            return [entry.fields.get(name) for entry in entries]

        names = list(dict.fromkeys(name for entry in entries for name in entry.fields))
        choice = self.reading.choose(names, self.holder, table=False)
        roles = choice.roles
        if self.reading.of_queries:  # They may well be a mixture of known and unknown ones.
            named = self.reading.roles
            optional = [role for role in roles if named[role] == role and role != "labels"]
            roles = {r: n for r, n in roles.items() if r not in optional or None not in column(n)}
        return RawBatch(
            Origin(self.holder, first),
            len(entries),
            roles={role: column(name) for role, name in roles.items()},
            role_columns=roles,
            columns={asked: column(name) for asked, name in choice.columns.items()},
            typed=False,
            class_names={r: self.class_names[n] for r, n in roles.items() if n in self.class_names},
            place=lambda row: entries[row - first].path,
        )


def _content(entry: Entry) -> Any:
    try:
        return entry.read()
    except FileNotFoundError as error:
        raise UnreadableImage("it is no longer there") from error
    except StorageError as error:
        if isinstance(error.__cause__, PermissionError):
            raise UnreadableImage("permission denied") from error
        raise  # The fault of a disk or network is no reason to skip an image for good.
