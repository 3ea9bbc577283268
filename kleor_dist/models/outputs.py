"""Which of a model's outputs gives the class, and whether its meaning is clear."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.predictions import ModelOutput, OutputKind

ARGMAX, NONE = "argmax", "none"
_LISTED = 12


class ChosenOutput(NamedTuple):
    position: int  # among the model's outputs
    column: int | None
    output: ModelOutput

    def values(self, array: np.ndarray) -> np.ndarray | None:
        if self.output.kind is OutputKind.FEATURES:
            return None
        flat = array.reshape(len(array), -1)
        flat = flat if self.column is None else flat[:, self.column, None]
        return flat if flat.dtype == np.float64 else flat.astype(np.float32)


def choose_output(outputs: Mapping[str, ModelOutput], choice: str | int | None) -> ChosenOutput:
    """`outputs` are all the model's, by name; `choice` is the user's option `output`."""
    names, found = list(outputs), list(outputs.values())
    if choice in outputs:
        return ChosenOutput(names.index(str(choice)), None, outputs[str(choice)])
    if choice == NONE:
        return ChosenOutput(0, None, ModelOutput())
    if choice not in (None, ARGMAX):
        return _numbered(names, found, choice)
    heads = [n for n, each in enumerate(found) if each.kind is not OutputKind.FEATURES]
    if len(heads) > 1:
        raise InvalidInput(
            f"The model has the outputs {', '.join(names)}; name the one that gives the class as "
            "output (--output)."
        )
    position = heads[0] if heads else 0
    output = found[position]
    if choice == ARGMAX and not output.gives_classes:
        if output.width < 2:
            raise InvalidInput(f'output="{ARGMAX}" needs a row of two or more scores for a case.')
        output = replace(output, kind=OutputKind.SCORES)
    return ChosenOutput(position, None, output)


def _numbered(names: Sequence[str], found: Sequence[ModelOutput], choice: object) -> ChosenOutput:
    """One of several outputs; or of the only one, a column."""
    only = found[0] if len(found) == 1 else None
    number = only.names.index(choice) if only and choice in only.names else choice
    count = only.width if only else len(found)
    if not (isinstance(number, int) and 0 <= number < count):
        listed = ", ".join(map(str, (only.names if only and only.names else names)[:_LISTED]))
        raise InvalidInput(
            f"The model has no output {choice!r}. Give a name ({listed}), a number below {count}, "
            f'"{ARGMAX}" or "{NONE}".'
        )
    if only is None:
        return ChosenOutput(number, None, found[number])
    if only.width == 1:
        return ChosenOutput(0, None, only)
    is_probability = only.kind in (OutputKind.PROBABILITIES, OutputKind.MULTI_LABEL)
    kind = OutputKind.PROBABILITIES if is_probability else OutputKind.AMOUNT
    own = (f"not {only.names[number]}", only.names[number]) if only.names else ()
    return ChosenOutput(0, number, ModelOutput(kind, 1, own if is_probability else ()))


def settled(output: ModelOutput, values: np.ndarray | None) -> ModelOutput:
    """Where the layers do not tell, rows that sum to 1 do."""
    if output.kind is OutputKind.UNKNOWN and values is not None and values.shape[1] > 1:
        sums_to_one = np.allclose(values.sum(axis=1), 1, atol=1e-3)
        if sums_to_one and (values >= 0).all():
            return replace(output, kind=OutputKind.PROBABILITIES)
    return output


def require_clear(output: ModelOutput, thresholds: Sequence[float], what: str = "model") -> None:
    """Of a model that has to give the cases their classes."""
    kind, width = output.kind, output.width
    if kind is OutputKind.AMOUNT and not thresholds:
        raise InvalidInput(
            f"The {what} gives one number, which may be an amount, a logit or a probability. Say "
            "where to cut it into classes, as thresholds (--thresholds): 0 for a logit, 0.5 for a "
            "probability."
        )
    if kind in (OutputKind.MULTI_LABEL, OutputKind.UNKNOWN):
        found = kind.value if kind is OutputKind.MULTI_LABEL else "numbers of unclear meaning"
        raise InvalidInput(
            f"The {what} gives {width:,} values: {found}. Say which gives the class, as output "
            f'(--output): the number of one; "{ARGMAX}" for the largest; or "{NONE}" if they are '
            "only features."
        )
    if thresholds and not output.can_be_cut:
        raise InvalidInput(
            f"thresholds cut one number into classes, but the {what} gives {kind.value}"
            + (f" of {width:,} classes; choose one as output (--output)." if width > 2 else ".")
        )
    if output.has_confidence and not all(0 < each < 1 for each in thresholds):
        raise InvalidInput(f"thresholds cut the {what}'s probability, so must be between 0 and 1.")
