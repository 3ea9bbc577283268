"""How a source has to be read, so that a model gets its inputs as it was trained on them."""

import math
from typing import Any

from msgspec.structs import replace

from kleor_dist.build.options import BuildOptions
from kleor_dist.errors import InvalidInput
from kleor_dist.images.recipes import PILLOW, TORCHVISION
from kleor_dist.limits import MAX_IMAGE_PIXELS, MAX_WIDTH
from kleor_dist.models.base import SHOWN_SHAPE, Takes, Transform
from kleor_dist.models.given import GivenProjection
from kleor_dist.schema.reading import Reading, find_name
from kleor_dist.sources import as_texts


def for_projection(
    reading: Reading, given: GivenProjection, options: BuildOptions, cases: Any
) -> Reading:
    takes, size, resize = given.takes or Takes(), options["image_size"], options["resize"]
    shape = takes.image_shape
    if size:
        shape = *size[:2], *(size[2:] or (shape[2:] if shape else (3,)))
    if _uses_transform(takes, options):
        shape = shape if shape and all(shape) else SHOWN_SHAPE
    else:
        resize = resize or takes.recipe
    is_sentence_list = not isinstance(cases, str) and given.projects and as_texts(cases) is not None
    reading = replace(
        reading,
        image_shape=shape,
        resize=resize,
        model_decodes=given.takes is not None and resize != PILLOW,
        for_model=given.projects,
        for_text=takes.text or (given.takes is None and is_sentence_list),
    )
    return _with_input_columns(reading, takes) if len(takes.inputs) > 1 else reading


def _uses_transform(takes: Takes, options: BuildOptions) -> bool:
    """A timm model's own normalisation is what "imagenet" was meant for."""
    if takes.transform is Transform.FIXED and options["resize"]:
        raise InvalidInput("This model prepares its own inputs, so it takes no resize.")
    is_replaced = (
        options["resize"]
        or options["image_size"]
        or options["preprocess"] not in (None, "imagenet")
    )
    return takes.transform is Transform.FIXED or (
        takes.transform is Transform.DEFAULT and not is_replaced
    )


def _with_input_columns(reading: Reading, takes: Takes) -> Reading:
    """Each input takes the column of its name; or, of the named features, as many as it is wide."""
    names = tuple(each.name for each in takes.inputs)
    widths = [math.prod(length or 1 for length in each.shape) for each in takes.inputs]
    features = reading.features
    if not features and set(widths) != {1}:
        raise InvalidInput(
            f"The model's inputs {', '.join(names)} take {', '.join(map(str, widths))} columns; "
            "name those in features (--features), in that order."
        )
    if not features or (len(features) == len(names) and all(find_name(n, features) for n in names)):
        features = names
    elif takes.by_name and set(widths) == {1}:
        raise InvalidInput(f"The model takes the columns {', '.join(names)}; leave features out.")
    kinds = [
        each.is_text for each, width in zip(takes.inputs, widths, strict=True) for _ in range(width)
    ]
    texts = tuple(name for name, is_text in zip(features, kinds, strict=False) if is_text)
    return replace(reading, features=features, text_features=texts)


def require_usable_images(reading: Reading, asked: Reading, given: GivenProjection) -> None:
    """`asked` is the reading before the source's images could settle its shape."""
    shape = reading.image_shape or ()
    if reading.for_classifier is not None:
        raise InvalidInput("A classifier takes a table or an array. For images, give a projection.")
    if given.takes and reading.resize:
        if reading.resize == TORCHVISION and not asked.image_shape:
            raise InvalidInput(
                "A PyTorch module does not say how its images were prepared. Give the transform "
                "that you evaluate with, as LatentSpaceProjection(..., transform=); or image_size "
                "and preprocess."
            )
        if given.options.preprocess is None:
            raise InvalidInput(
                "Say which pixel range the model was trained on, as preprocess (--preprocess): "
                '"none" for 0 to 255, "0-1", "imagenet", or from Python any function.'
            )
    if math.prod(shape) > (MAX_IMAGE_PIXELS if given.projects else MAX_WIDTH):
        raise InvalidInput(
            f"Images of shape {shape} exceed the limit of {MAX_WIDTH:,} features; "
            "give a smaller image_size (--image-size)."
        )
