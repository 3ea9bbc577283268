"""Decoding images to one shape, wherever they are kept."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput, StorageError
from kleor_dist.limits import MAX_IMAGE_PIXELS
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.profiles import merge, profile_of
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import Survey
from kleor_dist.threads import SharedSetting

if TYPE_CHECKING:
    from PIL.Image import Image

ANY_SIZE = (0, 0, 3)
# Not all that Pillow knows: some of its readers run other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_SURVEY_IMAGES = 1024
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SKIP = 'mend or remove it, or pass on_error="skip" (--on-error skip)'


class Entry(NamedTuple):
    name: str  # unique in its file or folder
    path: str  # for messages
    read: Callable[[], bytes]
    fields: Mapping[str, Any]


@dataclass(frozen=True)
class Images:
    holder: str
    entries: Callable[[], Iterator[Entry]]
    reading: Reading

    def settled_shape(self) -> tuple[int, ...]:
        """The shape asked for, with the first readable image's lengths where none were."""
        height, width, *channels = self.reading.image_shape or ANY_SIZE
        if height and width:
            return height, width, *channels
        for entry in self.entries():
            try:
                image = _upright(entry)
            except InvalidInput as error:
                self._set_aside(entry, error)
            else:
                return height or image.height, width or image.width, *channels
        raise InvalidInput(f"{self.holder} holds no image that can be read.")

    def survey(self) -> Survey:
        entries, profiles, rows = self.entries(), [], 0
        while chosen := list(islice(entries, _SURVEY_IMAGES)):
            profiles.append(profile_of(self._fields(chosen, rows), self.reading))
            rows += len(chosen)
        return Survey(rows, merge(profiles), self._shape, np.dtype(np.uint8))

    def batches(self, start: int, stop: int, step: int) -> Iterator[RawBatch]:
        entries = islice(self.entries(), start, stop)
        for first in range(start, stop, step):
            inputs = np.zeros((min(step, stop - first), *self._shape), np.uint8)
            chosen, skipped = list(islice(entries, len(inputs))), {}
            for position, entry in enumerate(chosen):
                try:
                    inputs[position] = _pixels(_upright(entry), self._shape)
                except InvalidInput as error:
                    skipped[position] = self._set_aside(entry, error)
            names = [entry.name for entry in chosen]
            yield replace(self._fields(chosen, first), inputs=inputs, skipped=skipped, images=names)

    def pick(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        wanted = set(names)
        found = islice((entry for entry in self.entries() if entry.name in wanted), len(wanted))
        return {entry.name: _pixels(_upright(entry), self._shape) for entry in found}

    @property
    def _shape(self) -> tuple[int, ...]:
        if self.reading.image_shape is None:
            raise InvalidInput(f"{self.holder} holds images, unlike the other files.")
        return self.reading.image_shape

    def _set_aside(self, entry: Entry, error: InvalidInput) -> str:
        if self.reading.skip_errors:
            return str(error)
        advice = "mend or remove it" if self.reading.of_queries else _SKIP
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
            place=lambda row: entries[row - first].path,
        )


@SharedSetting
@contextmanager
def _with_our_pixel_limit() -> Iterator[None]:
    """Pillow's own is lower, and it warns of each image over that."""
    from PIL import Image

    own = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = own and max(own, MAX_IMAGE_PIXELS)
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = own


def _upright(entry: Entry) -> "Image":
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with _with_our_pixel_limit():
            image = Image.open(io.BytesIO(entry.read()), formats=_FORMATS)
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            if image.mode in ("I", "F"):
                raise ValueError("its 32-bit pixels have no fixed range")
            image.load()
        return ImageOps.exif_transpose(image)
    except StorageError as error:
        if isinstance(error.__cause__, PermissionError):
            raise InvalidInput("permission denied") from error
        raise  # The fault of a disk or network is no reason to skip an image for good.
    except Image.DecompressionBombError as error:
        raise InvalidInput(f"it exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InvalidInput(f"it is not an image in one of {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InvalidInput(str(error)) from error


def _pixels(image: "Image", shape: tuple[int, ...]) -> np.ndarray:
    from PIL import Image

    height, width, channels = (*shape, 1)[:3]
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data and channels != 4:
        # As it looks on a page: the colour of a transparent pixel is arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(shape)
