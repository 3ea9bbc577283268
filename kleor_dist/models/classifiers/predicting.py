"""From what a classifier returns to classes, and its confidence in each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.models.batches import on_rows
from kleor_dist.models.classifiers.estimators import Answers, Estimator
from kleor_dist.models.outputs import choose_output, settled
from kleor_dist.models.projecting import naming_batches
from kleor_dist.schema.batches import ClassKeys
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.predictions import ModelOutput, OutputKind, Predicted, predicted, scored


class Scoring(NamedTuple):
    """What a model can say of some rows. It may be asked only when one of these is called."""

    # With a column for each class; or one, that rises with the class. None if it has none.
    scores: Callable[[], np.ndarray | None]
    classes_of: Callable[[np.ndarray], np.ndarray]  # of the chosen rows


@dataclass(frozen=True)
class Classifier:
    estimator: Estimator
    chosen_output: str | int | None = None
    trims_text: bool = False

    def answers(self, inputs: Any, origin: Origin) -> Answers:
        """`inputs` is a data frame, an array or a list of texts."""
        if self.trims_text:
            inputs = with_texts(inputs, str.strip)
        # A copy, as a function may work in place.
        with naming_batches(inputs, origin, "classifier"):
            found = on_rows(lambda _: self.estimator(inputs.copy()), np.arange(len(inputs)))
        values = found.predictions
        if values.shape[:1] != (len(inputs),) or values.ndim > 2:
            raise InvalidInput(
                f"The classifier turned {len(inputs)} rows into an array of shape {values.shape}; "
                "it must return a class, a number or a row of scores for each."
            )
        return found._replace(predictions=values[:, 0] if values.shape[1:] == (1,) else values)

    def output_of(self, answers: Answers, thresholds: Sequence[float]) -> ModelOutput:
        """What its answers mean, from a sample of them."""
        values, classes = answers.predictions, self.estimator.classes
        if values.ndim == 2:
            whole = settled(ModelOutput(OutputKind.UNKNOWN, values.shape[1]), values.astype(float))
            return choose_output({"scores": whole}, self.chosen_output).output
        if self.chosen_output is not None:
            raise InvalidInput("output chooses among several, and the classifier gives only one.")
        if thresholds and answers.probabilities is not None:
            return ModelOutput(OutputKind.PROBABILITIES, len(classes), classes)
        has_fractions = values.dtype.kind == "f" and (values != np.round(values)).any()
        is_cut = bool(thresholds) and values.dtype.kind in "iuf"
        if not classes and (self.estimator.is_regressor or has_fractions or is_cut):
            return ModelOutput(OutputKind.AMOUNT, 1)
        return ModelOutput(OutputKind.CLASSES)

    def predict(
        self, inputs: Any, origin: Origin, output: ModelOutput, thresholds: Sequence[float]
    ) -> Predicted:
        return self._predicted(self.answers(inputs, origin), origin, output, thresholds)

    def score(
        self, frame: Any, origin: Origin, output: ModelOutput, thresholds: Sequence[float]
    ) -> Scoring:
        """The frame must be the caller's to spoil, and its texts trimmed if need be."""
        estimator, everyone = self.estimator, np.arange(len(frame))

        def run(step: Callable[[np.ndarray], Any], rows: np.ndarray = everyone) -> Any:
            with naming_batches(frame, origin, "classifier"):
                return on_rows(step, rows)

        if output.kind is OutputKind.CLASSES and estimator.has_scores:
            score, predict = run(lambda _: estimator.prepare(frame))
            return Scoring(
                partial(run, lambda _: score()),
                lambda chosen: _as_keys(run(predict, chosen).reshape(len(chosen)), origin),
            )
        answers = self.answers(frame, origin)
        keys = self._predicted(answers, origin, output, thresholds).classes.keys
        if output.kind is OutputKind.CLASSES:
            return Scoring(lambda: None, keys.take)
        return Scoring(lambda: self._table(answers)[:, -1 if thresholds else 0 :], keys.take)

    def _predicted(
        self, answers: Answers, origin: Origin, output: ModelOutput, thresholds: Sequence[float]
    ) -> Predicted:
        values, chances = answers
        if output.kind is OutputKind.CLASSES:
            keys = _as_keys(values, origin)
            return Predicted(ClassKeys(keys), None if chances is None else self._of(keys, chances))
        found = predicted(output, scored(output, self._table(answers), origin), thresholds)
        if found is None:
            raise InvalidInput("With this output the classifier gives no classes; choose another.")
        return found

    def _table(self, answers: Answers) -> np.ndarray:
        """The numbers from which the classes follow."""
        values, chances = answers
        table = values.reshape(len(values), -1) if chances is None else chances
        if isinstance(self.chosen_output, int) and table.shape[1] > 1:
            table = table[:, self.chosen_output, None]
        return table if table.dtype.kind == "f" else table.astype(float)

    def _of(self, keys: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Each row's probability of its own class."""
        classes = np.array(self.estimator.classes).astype(
            keys.dtype.kind if keys.dtype.kind == "U" else keys.dtype
        )
        order = np.argsort(classes)
        columns = order[np.searchsorted(classes, keys, sorter=order)]
        return np.asarray(chances[np.arange(len(keys)), columns])


def with_texts(frame: Any, change: Any) -> Any:
    """With each text of a data frame changed."""
    names = [name for name in frame if frame[name].dtype.kind == "O"]
    return frame.assign(
        **{
            name: frame[name].astype(object).map(lambda v: change(v) if isinstance(v, str) else v)
            for name in names
        }
    )


def _as_keys(values: np.ndarray, origin: Origin) -> np.ndarray:
    """int64, booleans or text."""
    if values.dtype.hasobject:
        origin.refuse(
            np.array([v is None or v != v for v in values]), "the classifier gives no class"
        )
        values = np.array(values.tolist())
    if values.dtype.kind == "f":
        origin.refuse(
            values != np.round(values),
            "the classifier gives a fraction, which is no class; give thresholds (--thresholds)",
        )
    return values.astype({"b": bool, "U": str, "S": str}.get(values.dtype.kind, np.int64))
