"""A table's own classifier predicts from the raw columns, as in its user's own script."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import kleor_dist as kd
from kleor_dist.errors import ModelError
from tests.projections.photographs import classes_of
from tests.store.test_erasure import files_holding

NUMBERS, WORDS = ["mean radius", "mean texture", "worst symmetry"], ["size", "grade"]


@pytest.fixture(scope="module")
def tumours():
    """Real measurements, with categories cut from others and some values taken out."""
    whole = load_breast_cancer(as_frame=True)
    table = whole.data[NUMBERS].assign(
        size=pd.qcut(whole.data["worst area"], 3, ["small", "medium", "large"]).astype(object),
        grade=pd.qcut(whole.data["worst concavity"], 4, labels=False) + 1,
        label=whole.target_names[whole.target],
    )
    table.loc[::7, "mean texture"] = table.loc[::11, "size"] = np.nan
    return table


def pipeline(table, last=None):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((numbers, NUMBERS), (encoder, WORDS))
    return make_pipeline(columns, last or LogisticRegression()).fit(
        table[NUMBERS + WORDS], table["label"]
    )


def with_categories(table):
    return table[NUMBERS + WORDS].astype(dict.fromkeys(WORDS, "category"))


def fitted(kind, table):
    """A model, and the frame that its user would give it."""
    frame, is_benign = with_categories(table), table["label"] == "benign"
    if kind == "xgboost":
        model = pytest.importorskip("xgboost").XGBClassifier(
            n_estimators=9, enable_categorical=True
        )
        return model.fit(frame, is_benign.astype(int)), frame
    if kind == "lightgbm":
        model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=9, verbose=-1)
        return model.fit(frame, table["label"]), frame
    if kind == "boosting":
        return HistGradientBoostingClassifier(max_iter=9).fit(frame, is_benign), frame
    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    return pipeline(table, tuned if kind == "tuned" else None), table[NUMBERS + WORDS]


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
@pytest.mark.parametrize("kind", ["pipeline", "tuned", "boosting", "xgboost", "lightgbm"])
def test_cases_and_queries_get_its_own_predictions(tumours, store, tmp_path, kind, form):
    model, frame = fitted(kind, tumours)
    source = frame.assign(label=tumours["label"])
    source.to_csv(tmp_path / "cases.csv", index=False)
    source.to_parquet(tmp_path / "cases.parquet")
    source = source if form == "frame" else tmp_path / f"cases.{form}"
    index = kd.build_index(source, store, classifier=model, shard_rows=33)
    expected, chances = model.predict(frame), model.predict_proba(frame)
    assert classes_of(index) == expected.tolist()
    own = chances[np.arange(len(frame)), np.searchsorted(model.classes_, expected)]
    assert_allclose(index.confidence(range(len(frame))), own, atol=1e-6)

    index = kd.open_index(store, classifier=model)
    for queries in (frame, tmp_path / "cases.csv"):
        assert_allclose((result := index.explain(queries)).confidence, own, atol=1e-6)
        assert_array_equal(result.targets, expected)
    for row in (0, 1, 7, 11):  # Alone, a missing value has no type.
        query = {name: None if pd.isna(v) else v for name, v in tumours.iloc[row].items()}
        assert_allclose(index.explain(query).confidence, own[row], atol=1e-6)


def test_a_retrained_one_changes_only_the_classes(tumours, store, tmp_path, kleor, client):
    tumours.to_csv(source := tmp_path / "cases.csv", index=False)
    joblib.dump(first := pipeline(tumours), path := tmp_path / "model.joblib")
    kleor("index", source, store, "--classifier", path)
    assert json.loads(kleor("index", source, store, "--classifier", path, "--json"))["version"] == 1
    assert "Give classifier again" in kleor("index", source, store, status=2)
    assert files_holding(store, [b"sklearn", b"model.joblib"]) == []
    explaining = "explain", store, source, "--out", tmp_path / "out.csv"
    assert "--classifier" in kleor(*explaining, status=2)
    kleor(*explaining, "--classifier", path)
    assert pd.read_csv(tmp_path / "out.csv")["target"].tolist() == first.predict(tumours).tolist()

    reader = kd.open_index(store, classifier=first)
    joblib.dump(second := pipeline(tumours[::9]), path)
    assert "not the one" in kleor(*explaining, "--classifier", path, status=2)
    index = kd.build_index(source, store, classifier=path, client=client)
    assert index.last_build.shards_projected == 0
    assert index.last_build.changed_settings == (
        "classifier: from LogisticRegression to LogisticRegression, retrained",
    )
    assert classes_of(index) == second.predict(tumours).tolist() != first.predict(tumours).tolist()
    with pytest.raises(kd.KleorError, match="not the one"):
        reader.refresh()


def test_a_job_file_names_it(tumours, tmp_path, kleor):
    tumours.to_csv(tmp_path / "cases.csv", index=False)
    joblib.dump(model := pipeline(tumours), tmp_path / "model.joblib")
    steps = {
        "index": '[index]\nsource = "cases.csv"\nclassifier = "model.joblib"',
        "explain": 'classifier = "model.joblib"\n[explain]\nqueries = "cases.csv"\nout = "out.csv"',
    }
    for name, step in steps.items():
        (job := tmp_path / f"{name}.toml").write_text(f'store = "store"\n{step}')
        kleor("run", job)
    assert pd.read_csv(tmp_path / "out.csv")["target"].tolist() == model.predict(tumours).tolist()


def test_it_may_use_columns_that_are_neither_features_nor_stored(tumours, store):
    table = tumours.assign(name=[f"Patient Q{n}Z" for n in range(len(tumours))])

    def decide(frame):
        return (frame["mean radius"] > 14) | frame["name"].str.contains("7")

    index = kd.build_index(table, store, classifier=decide, features=["mean texture"])
    assert classes_of(index) == index.explain(table).targets.tolist() == decide(table).tolist()
    assert files_holding(store, [b"Q0Z", tumours["mean radius"][0].tobytes()]) == []
    with pytest.raises(ModelError, match=r"classifier failed on .*rows 0 to 568: KeyError: 'name'"):
        index.explain(tumours)


def test_an_operating_point_and_a_regressors_bands(tumours, store):
    model = pipeline(tumours)
    index = kd.build_index(tumours, store, classifier=model, thresholds=[0.1])
    expected = model.classes_[(model.predict_proba(tumours)[:, 1] > 0.1).astype(int)].tolist()
    assert classes_of(index) == index.explain(tumours).targets.tolist() == expected

    table = tumours[["mean radius", "worst symmetry"]]
    regressor = LinearRegression().fit(table.to_numpy(), tumours["grade"])
    with pytest.raises(kd.KleorError, match="thresholds"):
        kd.build_index(table, store, classifier=regressor, reset=True)
    names = np.array(["low", "middle", "high"])
    index = kd.build_index(table, store, classifier=regressor, thresholds=[2, 3], class_names=names)
    assert (
        classes_of(index)
        == names[np.digitize(regressor.predict(table.to_numpy()), [2, 3])].tolist()
    )


@pytest.mark.parametrize("trimmed", [False, True])
def test_blanks_after_commas_are_read_as_the_model_knows_them(tumours, store, tmp_path, trimmed):
    text = tumours.dropna().to_csv(index=False).split("\n", 1)
    (source := tmp_path / "cases.csv").write_text(f"{text[0]}\n{text[1].replace(',', ', ')}")
    table = pd.read_csv(source, skipinitialspace=trimmed)
    model = pipeline(table)
    index = kd.build_index(source, store, classifier=model)
    assert_allclose(index.confidence(range(len(table))), model.predict_proba(table).max(axis=1))


def test_an_array_and_what_is_refused(tumours, store):
    rows, labels = (
        tumours[NUMBERS].dropna().to_numpy(),
        tumours["label"][tumours["mean texture"].notna()],
    )
    model = LogisticRegression().fit(rows, labels)
    index = kd.build_index(rows, store, classifier=model)
    assert classes_of(index) == index.explain(rows).targets.tolist() == model.predict(rows).tolist()
    named = kd.build_index(rows, store, classifier=model.predict_proba, class_names=model.classes_)
    assert classes_of(named) == model.predict(rows).tolist()
    for options, advice in [
        ({"classifier": model, "targets": labels}, "give them as labels"),
        ({"classifier": model.decision_function}, "thresholds"),
        ({"classifier": lambda rows: rows}, "unclear meaning"),
        ({"classifier": 5}, "predict method"),
        ({"classifier": __file__}, "joblib.dump"),
    ]:
        with pytest.raises(kd.KleorError, match=advice):
            kd.build_index(rows, store, reset=True, **options)


def test_class_names_follow_the_classifiers_own_order(tumours, store):
    table = tumours[["mean radius"]]
    model = LogisticRegression().fit(table, np.where(tumours["label"] == "benign", 1, 3))
    index = kd.build_index(table, store, classifier=model, class_names=["benign", "malignant"])
    assert classes_of(index) == np.where(model.predict(table) == 1, "benign", "malignant").tolist()
    assert index.explain(table[:2], [1, 3]).targets.tolist() == ["benign", "malignant"]


def test_a_feature_that_the_classifier_does_not_take_is_pointed_out(tumours, tmp_path, caplog):
    model, table = pipeline(tumours), tumours.rename(columns={"label": "outcome"})
    index = kd.build_index(table, tmp_path / "named", classifier=model, labels="outcome")
    assert "does not take" not in caplog.text
    kd.build_index(table, tmp_path / "unnamed", classifier=model)
    assert "distances count outcome, which the classifier does not take" in caplog.text

    index.explain(table[:3].assign(size=["tiny", "huge", "tiny"]), check=False)
    assert "No case has size 'tiny', so it matches none. The queries have 2 such" in caplog.text
