"""The ways to decode and resize an image, by name. Nothing here imports NumPy."""

from collections.abc import Collection
from typing import Any

from kleor_dist.errors import InvalidInput

KERAS = "bilinear"  # What `image_dataset_from_directory` does by default.
TORCHVISION = "torchvision"  # `ImageFolder` with `Resize((height, width))`.
PILLOW = "pillow"  # Upright, on white, antialiased and in 8 bits: the one recipe of format 1.
FITS, METHODS = ("crop", "pad"), (KERAS, "nearest", "antialias")


def recipe_name(name: str, value: Any) -> str:
    """Checks the option `resize`, and spells it one way."""
    listed = value.split(",") if isinstance(value, str) else value
    words = [str(word).strip() for word in listed] if isinstance(listed, Collection) else []
    if words in ([PILLOW], [TORCHVISION]):
        return words[0]
    fits, methods = ([word for word in words if word in each] for each in (FITS, METHODS))
    if not words or len(fits) > 1 or len(methods) > 1 or len(fits + methods) < len(words):
        raise InvalidInput(
            f"{name} must be one of {', '.join(METHODS)}, perhaps with crop or pad; or "
            f"{TORCHVISION}, or {PILLOW}. Not {value!r}."
        )
    return ",".join([*fits, *(each for each in methods if each != KERAS)]) or KERAS
