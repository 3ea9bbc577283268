"""The classifier that a user gives, and the sample by which a store knows it again."""

import io
import os
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput, KleorError, ModelError, NotFound, requiring
from kleor_dist.models.classifiers.estimators import Answers, Estimator
from kleor_dist.models.classifiers.predicting import Classifier, with_texts
from kleor_dist.models.outputs import require_clear
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.predictions import ModelOutput
from kleor_dist.store.frames import as_bytes
from kleor_dist.store.fs import Storage, absolute, open_parent, read_bytes
from kleor_dist.store.manifest import Contents, StoredClassifier
from kleor_dist.store.zarr_arrays import encode_array, read_array

TRIAL_ROWS, _SAMPLE_ROWS = 512, 32


@dataclass(frozen=True)
class GivenClassifier:
    estimator: Estimator
    fingerprint: str = ""

    @classmethod
    def of(cls, value: Any) -> "GivenClassifier | None":
        """A file is a pickle, which can run any code. Only a path from the user may come here."""
        if not isinstance(value, str | os.PathLike):
            return None if value is None else cls(Estimator(value))
        storage, name = open_parent(value)
        if not storage.stat(name):
            raise NotFound(f"There is no classifier file at {absolute(value)}.")
        with requiring("sklearn", "A classifier's file"):
            import joblib
        content = read_bytes(storage, name)
        try:
            model = joblib.load(io.BytesIO(content))
        except Exception as error:
            raise InvalidInput(
                f"Cannot load {absolute(value)} ({type(error).__name__}: {error}). Write it with "
                "joblib.dump, with its library installed here and any code of your own in a module."
            ) from error
        return cls(Estimator(model), digest(content))

    def as_recorded(self, stored: StoredClassifier) -> Classifier:
        return Classifier(self.estimator, stored.chosen_output, stored.trims_text)


class ClassifierSample(NamedTuple):
    trims_text: bool
    output: ModelOutput
    inputs: np.ndarray  # as a store holds them
    answers: np.ndarray

    @classmethod
    def take(
        cls,
        classifier: Classifier,
        inputs: Any,
        origin: Origin,
        thresholds: Sequence[float],
        stored_columns: Container[str],
    ) -> "ClassifierSample":
        sample = inputs[:_SAMPLE_ROWS]
        if is_frame := hasattr(inputs, "columns"):
            trims = _knows_texts_trimmed(classifier, inputs, origin)
            classifier = Classifier(classifier.estimator, classifier.chosen_output, trims)
            others = [name for name in inputs if name not in stored_columns]
            sample = sample.assign(
                **{name: _impersonal(inputs[name])[: len(sample)] for name in others}
            )
        output = classifier.output_of(classifier.answers(inputs, origin), thresholds)
        require_clear(output, thresholds, "classifier")
        storable = _as_bytes(sample) if is_frame else np.array(sample)
        answers = classifier.answers(_restored(storable, is_frame=is_frame), origin)
        return cls(classifier.trims_text, output, storable, _comparable(answers))

    def record(self, given: GivenClassifier, chosen_output: str | int | None) -> StoredClassifier:
        return StoredClassifier(
            fingerprint=given.fingerprint,
            description=given.estimator.name,
            output=self.output,
            sample=encode_array("probes", self.inputs).stored,
            sample_answers=encode_array("probes", self.answers).stored,
            chosen_output=chosen_output,
            trims_text=self.trims_text,
        )

    def write(self, storage: Storage) -> None:
        for array in (self.inputs, self.answers):
            encode_array("probes", array).write(storage)


def is_same_classifier(storage: Storage, contents: Contents, given: GivenClassifier) -> bool:
    """By what it makes of the stored sample."""
    if (stored := contents.classifier) is None:
        return False
    is_frame = bool(contents.schema.classifier_columns)
    inputs = _restored(read_array(storage, stored.sample), is_frame=is_frame)
    expected = read_array(storage, stored.sample_answers)
    try:
        found = _comparable(given.as_recorded(stored).answers(inputs, Origin("The stored sample")))
    except (ModelError, InvalidInput):
        return False
    return _alike(found, expected)


def require_same_classifier(storage: Storage, contents: Contents, given: GivenClassifier) -> None:
    if not is_same_classifier(storage, contents, given):
        own = contents.classifier.description if contents.classifier else "none"
        raise InvalidInput(
            f"The classifier is not the one that this index was built with ({own}), so the cases' "
            "classes are not its predictions. Build the index again with it."
        )


def _knows_texts_trimmed(classifier: Classifier, frame: Any, origin: Origin) -> bool:
    """After `a, b` in a file, it may have been trained on " b" or on "b".

    It knows a spelling if that neither fails nor gives what a category never seen would.
    """

    def answers(inputs: Any) -> np.ndarray | None:
        with suppress(KleorError):
            return _comparable(classifier.answers(inputs, origin))
        return None

    trimmed = with_texts(frame, str.strip)
    if trimmed.equals(with_texts(frame, str)) or answers(trimmed) is None:
        return False
    as_spelt = answers(frame)
    unseen = answers(with_texts(frame, lambda text: text if text == text.strip() else f"?{text}?"))
    return as_spelt is None or (unseen is not None and _alike(as_spelt, unseen))


def _impersonal(column: Any) -> Any:
    """A column that the store does not hold gets a value that many share, or else none."""
    counts = column.value_counts()
    if len(counts) and counts.iloc[0] >= 3:
        return column.where(column == counts.index[0], counts.index[0])
    if column.dtype.kind in "iuf":
        return column.fillna(0) * 0
    return (
        column.astype(object).map(lambda _: "")
        if column.dtype.kind == "O"
        else column.mask(column.notna())
    )


def _comparable(answers: Answers) -> np.ndarray:
    values = answers.predictions
    if answers.probabilities is None:
        return values.astype(float if values.dtype.kind in "biuf" else str)
    # A tuned threshold, or other names, can change the classes and leave the probabilities.
    checksums = [int(digest(str(each))[:4], 16) for each in values.tolist()]
    return np.column_stack([answers.probabilities, checksums])


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    if (first.shape, first.dtype.kind) != (second.shape, second.dtype.kind):
        return False
    return bool(
        (first == second).all()
        if first.dtype.kind == "U"
        else np.allclose(first, second, 1e-6, 1e-7)
    )


def _as_bytes(frame: Any) -> np.ndarray:
    import pyarrow as pa

    return as_bytes(pa.Table.from_pandas(frame, preserve_index=False))


def _restored(sample: np.ndarray, *, is_frame: bool) -> Any:
    if not is_frame:
        return sample.tolist() if sample.dtype.kind == "U" else sample
    import pyarrow as pa

    frame = pa.ipc.open_stream(sample.tobytes()).read_pandas()
    return frame.where(frame.notna(), np.nan)
