"""Resizing as TensorFlow does, without it. Its positions are float32, so ours are too."""

from functools import lru_cache

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels.resampling import resample

_HALF = np.float32(0.5)


def resize_into(target: np.ndarray, pixels: np.ndarray, recipe: str) -> np.ndarray:
    """Both are (height, width, channels), and the target is float32. Returns it."""
    words, (height, width, channels) = recipe.split(","), target.shape
    if "crop" in words:
        pixels = _central_part(pixels, height, width)
    if "pad" not in words:
        return _stretch_into(target, pixels, words[-1])
    own, wanted = np.array(pixels.shape[:2], np.float32), np.array([height, width], np.float32)
    fitted = own / (own / wanted).max()
    top, left = np.maximum(0, (wanted - fitted) // 2).astype(int)
    rows, columns = np.maximum(1, fitted).astype(int).tolist()
    inner = _stretch_into(np.empty((rows, columns, channels), np.float32), pixels, words[-1])
    target[...] = 0
    target[top : top + rows, left : left + columns] = inner
    return target


def _central_part(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """The largest that has these proportions."""
    own_height, own_width = pixels.shape[:2]
    rows = max(1, min(own_height, own_width * height // width))
    columns = max(1, min(own_width, own_height * width // height))
    top, left = (own_height - rows) // 2, (own_width - columns) // 2
    return pixels[top : top + rows, left : left + columns]


def _stretch_into(target: np.ndarray, pixels: np.ndarray, method: str) -> np.ndarray:
    if pixels.shape == target.shape:
        target[...] = pixels
        return target
    (own_height, own_width, channels), (height, width, _) = pixels.shape, target.shape
    resample(
        read_only(pixels).reshape(own_height, -1),
        *_taps(own_height, height, 1, method),
        *_taps(own_width, width, channels, method),
        np.empty(own_width * channels, np.float32),
        target.reshape(height, -1),
    )
    return target


@lru_cache(maxsize=1024)
def _taps(old: int, new: int, channels: int, method: str) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel and channel, the old ones that it is made of, and their weights."""
    step = np.float32(old) / np.float32(new)
    centres = (np.arange(new, dtype=np.float32) + _HALF) * step
    if method == "nearest":
        sources, weights = np.floor([centres, centres]), np.full((2, new), _HALF)
    elif method == "antialias":
        reach = max(step, np.float32(1))
        count = 2 * int(np.ceil(reach)) + 2
        sources = np.ceil(centres - reach - _HALF) + np.arange(count, dtype=np.float32)[:, None]
        weights = np.maximum(0, 1 - np.abs(sources + _HALF - centres) / reach)
        weights *= (sources >= 0) & (sources < old)
        weights /= weights.sum(axis=0)
    else:
        before = np.floor(centres - _HALF)
        share = centres - _HALF - before
        sources, weights = np.stack([before, before + 1]), np.stack([1 - share, share])
    places = np.clip(sources, 0, old - 1).astype(np.int64)[..., None] * channels + range(channels)
    return places.reshape(len(places), -1).astype(np.uint32), np.repeat(weights, channels, axis=1)
