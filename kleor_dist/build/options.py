"""The options of a build. `build_index`, `kleor index` and job files all take them from here."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from itertools import pairwise
from numbers import Integral
from typing import Annotated, Any

from kleor_dist.errors import InvalidInput
from kleor_dist.images.recipes import recipe_name
from kleor_dist.kernels.distance_names import distance_name
from kleor_dist.limits import MAX_WEIGHT, MAX_WIDTH, require_choice, require_count
from kleor_dist.options import (
    CLASSIFIER_FILE,
    COLUMN,
    NAMES,
    SWITCH,
    FileOptions,
    Option,
    Text,
    column_names,
    count_up_to,
    is_number,
    name_or_number,
    one_of,
    split,
    switch,
)

RoleValues = str | os.PathLike[str] | Any  # A column's name, a .npy file, or a value for each case.


def _weights(name: str, value: Any) -> dict[str, float] | None:
    def usable(weight: Any) -> bool:
        return is_number(weight) and (weight == 0 or 1 / MAX_WEIGHT <= weight <= MAX_WEIGHT)

    if not (hasattr(value, "items") and all(usable(weight) for _, weight in value.items())):
        raise InvalidInput(
            f"{name} must map columns to 0, or to numbers from {1 / MAX_WEIGHT:g} to "
            f"{MAX_WEIGHT:g}; not {value!r}."
        )
    return {str(column).strip(): float(weight) for column, weight in value.items()} or None


def _parse_weights(text: str) -> dict[str, float]:
    pairs = (each.rpartition("=") for each in split(text))
    return {column: float(weight) for column, _, weight in pairs}


def _thresholds(name: str, value: Any) -> tuple[float, ...] | None:
    cuts = list(value) if isinstance(value, Collection) else [value]
    if not (all(map(is_number, cuts)) and all(a < b for a, b in pairwise(cuts))):
        raise InvalidInput(f"{name} must be numbers in rising order, not {value!r}.")
    return tuple(map(float, cuts)) or None


def _class_names(name: str, value: Any) -> tuple[Any, ...] | None:
    listed = isinstance(value, Collection) and not isinstance(value, str | Mapping | Set)
    names = [getattr(each, "item", lambda e=each: e)() for each in value] if listed else [None]
    if not all(isinstance(each, str | int) and each != "" for each in names):
        raise InvalidInput(f"{name} must be a list of names in order, not {value!r}.")
    if len(set(map(str, names))) < len(names):
        raise InvalidInput(f"{name} has a name twice; give each class its own.")
    return tuple(names) or None


def _output(name: str, value: Any) -> str | int:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise InvalidInput(f"{name} must be a name or a number, not {value!r}.")
    return value if isinstance(value, str) else int(value)


def _distance(name: str, value: Any) -> Any:
    return value if callable(value) else distance_name(value)


def _preprocess(name: str, value: Any) -> Any:
    if not callable(value):
        require_choice(name, value, ("none", "0-1", "imagenet"))
    return value


def _image_size(name: str, value: Any) -> tuple[int, ...]:
    lengths = tuple(value) if isinstance(value, Collection) else ()
    if len(lengths) < 2 or lengths[2:] not in ((), (1,), (3,), (4,)):
        raise InvalidInput(
            f"{name} must be (height, width), or that and 1, 3 or 4 channels; not {value!r}."
        )
    for length in lengths:
        require_count(f"Each length in {name}", length, MAX_WIDTH)
    return tuple(map(int, lengths))


class BuildOptions(FileOptions, total=False):
    targets: Annotated[
        RoleValues,
        Option(
            None,
            "Each case's class, as ids, names, one-hot rows or scores: a column, a .npy file, or "
            "from Python the values. By default a column `targets`, or else the model's "
            "predictions.",
            COLUMN,
            flag="--target",
        ),
    ]
    labels: Annotated[
        RoleValues,
        Option(None, "Ground truth, for showing and the audit; likewise.", COLUMN, flag="--label"),
    ]
    ids: Annotated[
        RoleValues, Option(None, "Your own key for each case; likewise.", COLUMN, flag="--id")
    ]
    thresholds: Annotated[
        Sequence[float] | None,
        Option(
            None,
            "Cut amounts or probabilities, be they the targets or a model's output, into the "
            "classes 0, 1 and so on. A value that equals a threshold is in the class below it.",
            Text(list[float], "X,X", lambda text: [float(each) for each in split(text)]),
            _thresholds,
        ),
    ]
    class_names: Annotated[
        Sequence[str | int] | None,
        Option(
            None,
            "In the order of the model's outputs. By default the model's own, or else the class "
            "folders' if the predictions bear them out.",
            Text(list[str | int], "NAME,NAME", split),
            _class_names,
        ),
    ]
    classifier: Annotated[
        Any,
        Option(
            None,
            "Gives the classes from a table's raw columns: a scikit-learn, XGBoost or LightGBM "
            "model or its joblib file, or a function of a data frame. No store holds it.",
            CLASSIFIER_FILE,
        ),
    ]
    output: Annotated[
        str | int | None,
        Option(
            None,
            "Which of the model's outputs gives the class: a name or a number; of one output, a "
            "column; argmax for the largest value; or none if the model gives only features.",
            Text(str | int, "NAME", name_or_number),
            _output,
        ),
    ]
    features: Annotated[
        Sequence[str] | None,
        Option(
            None,
            "The columns to compare by. By default a column of embeddings if there is one, or "
            "else all but the ids, labels, targets, metadata, keys and prose.",
            NAMES,
            column_names,
        ),
    ]
    categorical: Annotated[
        Sequence[str] | None,
        Option(
            None,
            "Columns whose values only match or differ, exactly as they are spelt.",
            NAMES,
            column_names,
        ),
    ]
    metadata: Annotated[
        Sequence[str] | None,
        Option(None, "Columns to store and show, but not to compare by.", NAMES, column_names),
    ]
    weights: Annotated[
        Mapping[str, float] | None,
        Option(
            None,
            "What the gap in each of a table's columns is multiplied by; by default 1.",
            Text(dict[str, float], "COL=W,COL=W", _parse_weights),
            _weights,
        ),
    ]
    scale: Annotated[
        bool,
        Option(True, "Divide each of a table's gaps by its column's range.", SWITCH, switch),
    ]
    projection: Annotated[
        Any, Option(None, "A `Projection` or a callable; without one, the inputs are the features.")
    ]
    projection_version: Annotated[
        str | None,
        Option(
            None,
            "Names a callable's behaviour. Without it, each build projects all cases.",
            kept=False,
        ),
    ]
    preprocess: Annotated[
        str | Callable[..., Any] | None,
        Option(
            None,
            "What a model needs done to pixels of 0 to 255, here and to queries: none, 0-1, "
            "imagenet, or from Python a function of a batch. A model on image files needs it.",
            Text(str, "HOW"),
            _preprocess,
        ),
    ]
    image_size: Annotated[
        Sequence[int] | None,
        Option(
            None,
            "Height and width, and perhaps channels. By default the model's, or else RGB at the "
            "first image's size.",
            Text(list[int], "HxW[xC]", lambda text: tuple(map(int, text.lower().split("x")))),
            _image_size,
        ),
    ]
    resize: Annotated[
        str | Sequence[str] | None,
        Option(
            None,
            "How images were brought to size in training: bilinear, nearest or antialias, perhaps "
            "with crop or pad; torchvision; or pillow. By default as the model's framework does.",
            Text(str | list[str], "HOW"),
            recipe_name,
        ),
    ]
    distance: Annotated[
        str | float | Callable[..., Any],
        Option(
            "euclidean",
            "euclidean, cosine, manhattan, chebyshev, a Minkowski power of at least 1, or from "
            "Python a function from a (1, features) and an (m, features) array to m distances.",
            Text(str | float, "D"),
            _distance,
        ),
    ]
    on_error: Annotated[
        str,
        Option(
            "raise",
            "With skip, a case that cannot be read keeps its row, but no search finds it.",
            Text(str, "raise|skip"),
            one_of(("raise", "skip")),
        ),
    ]
    shard_rows: Annotated[
        int | None,
        Option(
            None,
            "Cases in a shard, the unit of reprojection. By default, up to 32 MiB of them.",
            Text(int, "N", int),
            count_up_to(2**31 - 1),
        ),
    ]
    allow_shrink: Annotated[
        bool,
        Option(
            False,
            "Accept a source that has lost over half its cases, or all of them.",
            SWITCH,
            switch,
            kept=False,
        ),
    ]
    reset: Annotated[
        bool,
        Option(
            False,
            "Forget the settings of the last build. Otherwise each holds unless it is given again.",
            SWITCH,
            switch,
            kept=False,
        ),
    ]
