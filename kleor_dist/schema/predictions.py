"""How a model's output becomes a class, and how sure the model is of it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kleor_dist.schema.batches import ClassKeys
from kleor_dist.schema.checks import Origin, check_finite


class OutputKind(StrEnum):
    FEATURES = "features"  # The model has no head, and predicts nothing.
    CLASSES = "classes"
    PROBABILITIES = "probabilities"  # One alone is that of class 1.
    LOGITS = "logits"
    SCORES = "scores"  # The largest is the class, and no more is known.
    AMOUNT = "an amount"  # or a logit; it needs thresholds
    MULTI_LABEL = "a probability for each of several labels"
    UNKNOWN = "unknown"


class ModelOutput(Struct, frozen=True, omit_defaults=True):
    kind: OutputKind = OutputKind.FEATURES
    width: int = 0
    names: tuple[bool | int | str, ...] = ()  # of the classes, if the model has them

    @property
    def gives_classes(self) -> bool:
        """Without thresholds."""
        return self.kind in (OutputKind.CLASSES, OutputKind.SCORES) or self.has_confidence

    @property
    def has_confidence(self) -> bool:
        return self.kind in (OutputKind.PROBABILITIES, OutputKind.LOGITS)

    @property
    def can_be_cut(self) -> bool:
        return self.kind is OutputKind.AMOUNT or (self.has_confidence and self.width <= 2)


class Scored(NamedTuple):
    """What a store keeps of an output: enough to cut it at other thresholds."""

    classes: ClassKeys | None = None
    # The amount; or the probability of class 1; or with more classes, of the likeliest.
    scores: np.ndarray | None = None


class Predicted(NamedTuple):
    classes: ClassKeys
    confidence: np.ndarray | None = None  # the model's probability of that class


def scored(output: ModelOutput, values: np.ndarray | None, origin: Origin) -> Scored:
    """`values` is (rows, width)."""
    if values is None or not (output.gives_classes or output.can_be_cut):
        return Scored()
    check_finite(values, origin)
    if output.kind is OutputKind.AMOUNT:
        return Scored(None, values[:, 0].copy())
    is_logit = output.kind is OutputKind.LOGITS
    if values.shape[1] > 1:
        classes = ClassKeys(values.argmax(axis=1), values.shape[1])
    else:
        classes = ClassKeys((values[:, 0] > (0 if is_logit else 0.5)).astype(np.int64))
    if not output.has_confidence:
        return Scored(classes)
    chances = probabilities_of(values) if is_logit else values
    outside = (chances < 0) | (chances > 1 + 1e-6)
    origin.refuse(outside.any(axis=1), "the model's output is no probability")
    return Scored(classes, chances[:, -1].copy() if output.can_be_cut else chances.max(axis=1))


def probabilities_of(logits: np.ndarray) -> np.ndarray:
    """A softmax; or of one column, a sigmoid."""
    if logits.shape[1] == 1:
        return probabilities_of(np.hstack([np.zeros_like(logits), logits]))[:, 1:]
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def predicted(output: ModelOutput, found: Scored, thresholds: Sequence[float]) -> Predicted | None:
    classes, scores = found
    if scores is None or not output.can_be_cut:
        return None if classes is None else Predicted(classes, scores)
    if thresholds:  # In the scores' own type, as NumPy takes the 0.3 of `scores > 0.3`.
        classes = ClassKeys(np.searchsorted(np.array(thresholds, scores.dtype), scores))
    if classes is None or not output.has_confidence or len(thresholds) > 1:
        return None if classes is None else Predicted(classes)
    return Predicted(classes, np.where(classes.keys == 1, scores, 1 - scores))
