"""Which class each label stands for, so that a prediction can be called right or wrong."""

from typing import Any

import numpy as np

from kleor_dist.schema.records import Vocabulary
from kleor_dist.schema.spellings import category_spelling
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.classes import named_classes, read_labels

_FLAGS = {"0": "false", "1": "true", "false": "0", "true": "1"}


class LabelClasses:
    """Labels may be spelt as the classes are, be amounts that thresholds cut, or be neither."""

    def __init__(self, catalog: Catalog) -> None:
        self._classes, self._thresholds = catalog.classes, catalog.contents.schema.thresholds
        self._known = _spellings(self._classes, len(self._thresholds)) if self._classes else {}
        shard, usual = catalog.first_shard, []
        if shard.labels and len(shard.labels.shape) == 1:
            labels = read_labels(catalog.read, shard, catalog.contents.schema)
            usual = np.unique(labels.compressed()).tolist()
        fitting = sum(_key(label) in self._known for label in usual)
        # Then one that fits none is of a class that was never predicted.
        self._are_classes = 2 * fitting > len(usual)
        self.are_amounts = bool(self._thresholds) and fitting < len(usual)
        self.are_amounts &= all(_as_number(label) is not None for label in usual)

    def of(self, label: Any) -> Any:
        """The class as users know it; None if there is no label, or no telling."""
        if label is None or self._classes is None:
            return None
        if self.are_amounts:
            number = _as_number(label)
            band = np.searchsorted(self._thresholds, [number or 0])
            return None if number is None else named_classes(self._classes, band)[0].item()
        return self._known.get(_key(label), label if self._are_classes else None)


def _spellings(classes: Vocabulary, thresholds: int) -> dict[str, Any]:
    numbers = range(max(classes.width, thresholds + 1 if thresholds else 0))
    names = classes.class_names or (*classes.names, *numbers)
    known: dict[str, Any] = {_key(name): name for name in names}
    if classes.class_names and type(names[0]) is not int:
        known = {str(number): name for number, name in enumerate(names)} | known
    return {_FLAGS[key]: name for key, name in known.items() if key in _FLAGS} | known


def _key(name: Any) -> str:
    return category_spelling(str(name).strip()).casefold()


def _as_number(label: Any) -> float | None:
    try:
        return float(label)
    except ValueError:
        return None
