"""An image that has been read but not yet decoded, with the recipe for that."""

import base64
import io
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kleor_dist.arrays import digest, object_array
from kleor_dist.errors import InvalidInput
from kleor_dist.images import decoding
from kleor_dist.images.recipes import PILLOW, TORCHVISION

if TYPE_CHECKING:
    from PIL.Image import Image

_BY_PILLOW = None, PILLOW, TORCHVISION


@dataclass(frozen=True, repr=False, eq=False)
class Picture:
    content: "bytes | Image | np.ndarray"  # An array is (height, width, channels), from 0 to 255.
    place: str  # for messages
    shape: tuple[int, ...]  # of its pixels
    recipe: str | None = None  # Without one, it is resized as people would see it.

    def __repr__(self) -> str:
        """Names all that its pixels depend on, which is what `digest` takes of it."""
        return self._digest

    @classmethod
    def from_text(cls, text: str, shape: tuple[int, ...], recipe: str | None) -> "Picture":
        kind, _, encoded = text.partition(" ")
        content = base64.b64decode(encoded)
        return cls(
            content if kind == "file" else decoding.open_image(content), "a sample", shape, recipe
        )

    def as_text(self) -> str:
        """Without loss, for a store's sample."""
        if isinstance(self.content, bytes):
            return f"file {base64.b64encode(self.content).decode()}"
        self._opened().save(file := io.BytesIO(), "TIFF", compression="tiff_lzw")
        return f"image {base64.b64encode(file.getvalue()).decode()}"

    def blank(self) -> "Picture":
        return replace(self, content=np.zeros((*self.shape[:2], self._channels), np.uint8))

    def image(self, *, upright: bool = False) -> "Image":
        """Whole, for a transform. As in torchvision, a file's is RGB unless told otherwise."""
        from PIL import ImageOps

        image = ImageOps.exif_transpose(self._opened()) if upright else self._opened()
        kept = not upright and (is_pil_image(self.content) or decoding.has_16_bits(image))
        return image if kept else decoding.in_8_bits(image).convert(decoding.MODES[self._channels])

    def pixels(self) -> np.ndarray:
        """In its shape, from 0 to 255: as uint8, or as float32 where that would lose anything."""
        if self.recipe in _BY_PILLOW and not self._is_ready:
            return self._by_pillow().reshape(self.shape)
        return self.write_into(np.empty(self.shape, np.float32))

    def write_into(self, target: np.ndarray) -> np.ndarray:
        """Its pixels, into float32 of its shape. Returns the target."""
        from kleor_dist.images.resizing import resize_into

        content, planes = self.content, target.reshape(*self.shape[:2], self._channels)
        if self.recipe in _BY_PILLOW:
            planes[...] = content if self._is_ready else np.atleast_3d(self._by_pillow())
        elif isinstance(content, np.ndarray):
            resize_into(planes, decoding.with_channels(content, self._channels), str(self.recipe))
        else:
            pixels = decoding.as_tensorflow_decodes(content, self._channels)
            resize_into(planes, pixels, str(self.recipe))
        return target

    def shown(self) -> np.ndarray:
        """uint8 in its shape: what the model is given; or, if that has its own transform, all."""
        from PIL import ImageOps

        if self.recipe:
            return np.asarray(np.rint(self.pixels()), np.uint8)
        fitted = ImageOps.pad(self.image(upright=True), (self.shape[1], self.shape[0]))
        return np.asarray(fitted).reshape(self.shape)

    def _by_pillow(self) -> np.ndarray:
        from PIL import Image, ImageOps

        image, (height, width), channels = self._opened(), self.shape[:2], self._channels
        as_seen = self.recipe != TORCHVISION
        if as_seen and (image.info or image.format == "TIFF"):  # Otherwise it has no EXIF.
            image = ImageOps.exif_transpose(image)
        if decoding.has_16_bits(image) and self.recipe != PILLOW:
            from kleor_dist.images.resizing import resize_into

            target = np.empty((height, width, channels), np.float32)
            return resize_into(target, decoding.deep_pixels(image, channels), "antialias")
        image = decoding.in_8_bits(image)
        if as_seen and image.has_transparency_data and channels != 4:
            # As it looks on a page: the colour of a transparent pixel is arbitrary.
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        if image.mode != decoding.MODES[channels]:
            image = image.convert(decoding.MODES[channels])
        if image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(image)

    def _opened(self) -> "Image":
        from PIL import Image

        if isinstance(content := self.content, np.ndarray):
            pixels = np.asarray(np.rint(content), np.uint8)
            return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return decoding.open_image(content) if isinstance(content, bytes) else content

    @property
    def _channels(self) -> int:
        return (*self.shape, 1)[2]

    @property
    def _is_ready(self) -> bool:
        return getattr(self.content, "shape", None) == (*self.shape[:2], self._channels)

    @cached_property
    def _digest(self) -> str:
        content: Any = self.content
        parts = (
            (content.mode, content.getpalette(), np.asarray(content))
            if is_pil_image(content)
            else (content,)
        )
        return digest(self.shape, self.recipe, *parts)


def is_pil_image(value: object) -> bool:
    """Without importing Pillow: if the user has not, the value is not one."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def holds_pictures(inputs: np.ndarray) -> bool:
    return (
        inputs.dtype.hasobject
        and inputs.ndim == 1
        and isinstance(next(iter(inputs), None), Picture)
    )


def pictures_of(images: Sequence[Any], shape: tuple[int, ...], recipe: str | None) -> np.ndarray:
    """Of Pillow's images, or of arrays of any size."""

    def content(image: Any) -> Any:
        if is_pil_image(image):
            return image.copy()
        pixels = np.atleast_3d(image)
        if (
            np.ndim(image) < 2
            or pixels.ndim > 3
            or pixels.shape[2] not in decoding.MODES
            or not pixels.size
        ):
            raise InvalidInput(
                f"An image has shape {np.shape(image)}; expected (height, width), or that and 1, 3 "
                "or 4 channels."
            )
        return pixels.astype(np.uint8 if pixels.dtype == np.uint8 else np.float32)

    return object_array(
        [Picture(content(each), f"image {n}", shape, recipe) for n, each in enumerate(images)]
    )


def as_shown(inputs: np.ndarray) -> np.ndarray:
    """Pictures become pixels, and all else stays as it is."""
    return np.stack([each.shown() for each in inputs]) if holds_pictures(inputs) else inputs
