"""Calling scikit-learn, XGBoost, LightGBM or a function, each as its users do."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import is_sparse, to_numpy
from kleor_dist.errors import InvalidInput


class Answers(NamedTuple):
    predictions: np.ndarray  # what `predict`, or the function, gives
    probabilities: np.ndarray | None  # with a column for each of `Estimator.classes`


@dataclass(frozen=True)
class Estimator:
    model: Any

    def __post_init__(self) -> None:
        if not (hasattr(self.model, "predict") or callable(self.model)):
            raise InvalidInput(
                "classifier must have a predict method, be a function of a data frame, or be the "
                f"path of a joblib file; not {type(self.model).__name__}."
            )
        if hasattr(self.model, "named_modules") or hasattr(self.model, "predict_on_batch"):
            raise InvalidInput(
                "Give a network as projection=kd.LatentSpaceProjection(model, layer); or to search "
                "the columns, as a function: classifier=lambda frame: model(frame.to_numpy())."
            )

    @property
    def name(self) -> str:
        """A pipeline goes by its last step."""
        last = self.model.steps[-1][1] if hasattr(self.model, "steps") else self.model
        return str(getattr(last, "__name__", type(last).__name__))

    @property
    def is_function(self) -> bool:
        return not hasattr(self.model, "predict")

    @property
    def is_regressor(self) -> bool:
        return not (self.is_function or self.classes) and hasattr(self.model, "get_params")

    @property
    def classes(self) -> tuple[Any, ...]:
        """Empty if it does not say, or has several outputs."""
        found = getattr(self.model, "classes_", ())
        return tuple(found.tolist()) if isinstance(found, np.ndarray) and found.ndim == 1 else ()

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it was fitted on, if they had names."""
        names = getattr(self.model, "feature_names_in_", None)
        if names is None and type(self.model).__name__ == "Booster":
            names = (
                self.model.feature_name()
                if self._library == "lightgbm"
                else self.model.feature_names
            )
        found = tuple(map(str, () if names is None else names))
        return () if all(re.fullmatch(r"Column_\d+", name) for name in found) else found

    @property
    def has_scores(self) -> bool:
        """Apart from its predictions."""
        methods = "predict_proba", "decision_function"
        return bool(self.classes) and any(hasattr(self.model, name) for name in methods)

    def __call__(self, inputs: Any) -> Answers:
        if self.is_function:
            return Answers(to_numpy(self.model(inputs)), None)
        model, inputs = self._last_step(inputs)
        # The class is `predict`'s, which is not always the likeliest: think of a tuned threshold.
        has_probabilities = self.classes and hasattr(model, "predict_proba")
        return Answers(
            _predict(model, inputs),
            to_numpy(model.predict_proba(inputs)) if has_probabilities else None,
        )

    def prepare(self, inputs: Any) -> tuple[Callable[[], Any], Callable[[np.ndarray], Any]]:
        """If it `has_scores`: a function that scores all rows, and one that predicts some."""
        model, inputs = self._last_step(inputs)
        score = model.predict_proba if hasattr(model, "predict_proba") else model.decision_function
        rows = getattr(inputs, "iloc", inputs.tocsr() if is_sparse(inputs) else inputs)
        return (
            lambda: to_numpy(score(inputs)).reshape(np.shape(inputs)[0], -1),
            lambda chosen: _predict(model, rows[chosen]),
        )

    def _last_step(self, inputs: Any) -> tuple[Any, Any]:
        """With its inputs, so that a pipeline transforms them once for two calls."""
        model = self.model
        if hasattr(inputs, "columns"):
            inputs = self._with_categories(inputs) if self.columns else inputs.to_numpy()
        # Not a subclass, such as imbalanced-learn's, which may predict in its own way.
        if (self._library, type(model).__name__) != ("sklearn", "Pipeline"):
            return model, inputs
        for _, step in model.steps[:-1]:
            inputs = inputs if step in (None, "passthrough") else step.transform(inputs)
        return model.steps[-1][1], inputs

    @property
    def _library(self) -> str:
        return type(self.model).__module__.partition(".")[0]

    def _with_categories(self, frame: Any) -> Any:
        """XGBoost and LightGBM take categories only as pandas' type, and match them by name."""
        names = [name for name in frame if frame[name].dtype.kind == "O"]
        if self._library == "xgboost":
            import pandas as pd
            import xgboost

            booster = getattr(self.model, "get_booster", lambda: self.model)()
            types = zip(self.columns, booster.feature_types or (), strict=False)
            names = [name for name, kind in types if kind == "c" and name in frame]
            if names and not hasattr(xgboost.Booster, "get_categories"):
                raise InvalidInput("XGBoost before 3.1 knows categories only by code; upgrade it.")
            if empty := [name for name in names if frame[name].isna().all()]:  # It fails on those.
                known = dict(booster.get_categories(export_to_arrow=True).to_arrow())
                kinds = {name: pd.CategoricalDtype(known[name].to_pylist()) for name in empty}
                frame = frame.astype(dict.fromkeys(empty, object)).astype(kinds)
        elif self._library == "lightgbm":
            booster = getattr(self.model, "booster_", self.model)
            marked = [self.columns[n] for n in booster.params.get("categorical_column", ())]
            names = marked if len(marked) == len(booster.pandas_categorical or ()) else names
        else:
            return frame
        return frame.assign(**{name: _as_category(frame[name]) for name in names})


def _predict(model: Any, inputs: Any) -> np.ndarray:
    return to_numpy(getattr(model, "inplace_predict", model.predict)(inputs))


def _as_category(column: Any) -> Any:
    """Whole numbers stay whole beside a missing value, and unused categories go."""
    if column.dtype.name == "category":
        return column.cat.remove_unused_categories() if column.notna().any() else column
    return (column.astype("Int64") if column.dtype.kind == "f" else column).astype("category")
