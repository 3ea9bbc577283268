"""Putting hybrids through a table's model, in the form that it was trained on.

The donors of a block of queries are numbered as one pool: each query, and then its cases.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from kleor_dist.models.base import Projector
from kleor_dist.models.classifiers.predicting import Classifier, Scoring, with_texts
from kleor_dist.models.outputs import settled
from kleor_dist.models.projecting import naming_batches
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.predictions import ModelOutput, OutputKind, predicted, scored

HYBRIDS = Origin("the queries as changed for their sentences (--no-check, check=False, skips this)")


class Judge(Protocol):
    @property
    def ranked(self) -> Sequence[Any]:
        """The model's classes, in the order of its scores."""

    def __call__(self, queries: np.ndarray, sources: np.ndarray) -> Scoring:
        """`sources` has, for each hybrid and feature, the place in the pool of its value."""

    def given(self, position: int, sources: np.ndarray) -> list[Any] | None:
        """A feature's values as the model is given them; None if that is as they are shown."""


class ClassifierJudge:
    def __init__(
        self,
        classifier: Classifier,
        output: ModelOutput,
        thresholds: Sequence[float],
        frames: tuple[Any, Any],
        names: Mapping[int, str],
        places: np.ndarray,
    ) -> None:
        """`frames` are the queries' and the cases', and `names` their columns for each feature.

        `places` leads from the pool to the rows of the two frames, one after the other.
        """
        queries, cases = (with_texts(f, str.strip) if classifier.trims_text else f for f in frames)
        self._classifier = replace(classifier, trims_text=False)
        self._output, self._thresholds, self._places = output, thresholds, places
        is_named = output.kind is OutputKind.CLASSES
        self.ranked = classifier.estimator.classes if is_named else _numbered(output, thresholds)
        self._names = {position: name for position, name in names.items() if name in queries}
        self._columns = {name: _values(queries[name]) for name in queries}
        for name in self._names.values():
            self._columns[name] = _joined(self._columns[name], _values(cases[name]))

    def __call__(self, queries: np.ndarray, sources: np.ndarray) -> Scoring:
        import pandas as pd

        rows = {name: self._places[sources[:, position]] for position, name in self._names.items()}
        columns = {name: each.take(rows.get(name, queries)) for name, each in self._columns.items()}
        # Or pandas would make objects into its own type of text.
        texts = {n: pd.Series(v, dtype=object) for n, v in columns.items() if v.dtype == object}
        frame = pd.DataFrame(columns | texts, copy=False)
        return self._classifier.score(frame, HYBRIDS, self._output, self._thresholds)

    def given(self, position: int, sources: np.ndarray) -> list[Any] | None:
        if position not in self._names:
            return None
        import pandas as pd

        values = self._columns[self._names[position]].take(self._places[sources])
        return list(pd.Series(values, dtype=values.dtype).tolist())


@dataclass(frozen=True)
class NetworkJudge:
    projector: Projector
    output: ModelOutput | None  # Format 1 recorded none.
    width: int  # of its output, or 0 if it has only one
    thresholds: Sequence[float]
    pool: np.ndarray  # of inputs

    @property
    def ranked(self) -> range:
        return _numbered(ModelOutput(width=self.width), self.thresholds)

    def __call__(self, queries: np.ndarray, sources: np.ndarray) -> Scoring:
        inputs = np.take_along_axis(self.pool, sources, axis=0)
        with naming_batches(inputs, HYBRIDS):
            found = self.projector(inputs, None)
        output = self.output or settled(found.output, found.values)
        classes = predicted(output, scored(output, found.values, HYBRIDS), self.thresholds)
        assert classes is not None
        assert found.values is not None
        scores = found.values
        if self.thresholds and scores.shape[1] == 2:
            scores = np.diff(scores, axis=1)
        return Scoring(lambda: scores, classes.classes.keys.take)

    def given(self, position: int, sources: np.ndarray) -> None:
        return None


def _values(column: Any) -> Any:
    """A NumPy array, unless its type is pandas' own."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _joined(queries: Any, cases: Any) -> Any:
    """One column's values, in a type that holds both."""
    import pandas as pd

    if isinstance(queries, np.ndarray) and queries.dtype == cases.dtype:
        return np.concatenate([queries, cases])
    joined = pd.concat([pd.Series(each, dtype=each.dtype) for each in (queries, cases)])
    if isinstance(own := queries.dtype, pd.CategoricalDtype):
        # The queries' codes stay as they are, for a model that goes by code.
        others = pd.Index(joined.dropna().unique().tolist()).difference(own.categories)
        known = own.categories.append(others) if len(others) else own.categories
        joined = joined.astype(object).astype(pd.CategoricalDtype(known, own.ordered))
    return _values(joined)


def _numbered(output: ModelOutput, thresholds: Sequence[float]) -> range:
    return range(len(thresholds) + 1 if thresholds else max(2, output.width))
