"""Decoding an image as each library does. They differ, and a model knows the difference."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from kleor_dist.arrays import Scratch
from kleor_dist.errors import KleorError
from kleor_dist.limits import MAX_IMAGE_PIXELS
from kleor_dist.threads import SharedSetting

if TYPE_CHECKING:
    from PIL.Image import Image

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Not all that Pillow knows: some of its readers run other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_JPEG = b"\xff\xd8\xff"
_LIBPNG_GREY = np.array([9797, 19234, 3737])  # Red, green and blue, over 2 ** 15.
_decoded = Scratch()


class UnreadableImage(KleorError, ValueError):
    """Its message is the reason alone, for the caller to place."""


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


def open_image(content: bytes) -> "Image":
    from PIL import Image, UnidentifiedImageError

    try:
        with _with_our_pixel_limit():
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            if image.mode == "I" and image.format == "PPM":  # Its 16 bits, held in 32.
                return image.convert("I;16")
            if image.mode in ("I", "F"):
                raise ValueError("its 32-bit pixels have no fixed range")
            image.load()
        return image
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"it exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"it is not an image in one of {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImage(str(error)) from error


def has_16_bits(image: "Image") -> bool:
    return image.mode.startswith("I;16")


def in_8_bits(image: "Image") -> "Image":
    """Pillow's own conversion would clip 16 bits at 255."""
    from PIL import Image

    return (
        Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if has_16_bits(image) else image
    )


def deep_pixels(image: "Image", channels: int) -> np.ndarray:
    """16 bits of grey, as floats from 0 to 255."""
    return with_channels(np.asarray(image)[..., None] / np.float32(257), channels)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Of (height, width, 1, 3 or 4) values from 0 to 255."""
    if pixels.shape[2] == channels:
        return pixels
    if channels == 1:
        grey = pixels[..., :3] @ _LIBPNG_GREY / 2**15
        return np.asarray(grey[..., None].astype(pixels.dtype))
    converted = np.full((*pixels.shape[:2], channels), 255, pixels.dtype)
    converted[..., :3] = pixels[..., :3]
    return converted


def as_tensorflow_decodes(content: "bytes | Image", channels: int) -> np.ndarray:
    """It ignores EXIF rotation, drops transparency, and uses libjpeg's fast transform.

    The result may last only until this thread's next call.
    """
    if isinstance(content, bytes) and content.startswith(_JPEG):
        return _jpeg_pixels(content, channels)
    image = open_image(content) if isinstance(content, bytes) else content
    if has_16_bits(image) and image.format != "PNG":  # It reads no other, so none need be lost.
        return deep_pixels(image, channels)
    image = in_8_bits(image)
    mode = "L" if image.mode == "L" else "RGBA" if image.has_transparency_data else "RGB"
    return with_channels(np.atleast_3d(np.asarray(image.convert(mode))), channels)


def _jpeg_pixels(content: bytes, channels: int) -> np.ndarray:
    import simplejpeg

    colours = "GRAY" if channels == 1 else MODES[channels]
    with suppress(ValueError):
        height, width, own, _ = simplejpeg.decode_jpeg_header(content)
        if height * width <= MAX_IMAGE_PIXELS and own not in ("CMYK", "YCCK"):
            room = _decoded.array((height * width * channels,), np.uint8)
            return np.asarray(simplejpeg.decode_jpeg(content, colours, fastdct=True, buffer=room))
    image = open_image(content)  # It says what is wrong, if that is more than stray bytes.
    try:
        if image.mode != "CMYK":
            return np.asarray(simplejpeg.decode_jpeg(content, colours, fastdct=True, strict=False))
        inks = simplejpeg.decode_jpeg(content, "CMYK", fastdct=True, strict=False).astype(np.uint16)
    except ValueError as error:
        raise UnreadableImage(str(error)) from error
    light = inks if "adobe" in image.info else 255 - inks
    return with_channels((light[..., :3] * light[..., 3:] // 255).astype(np.uint8), channels)
