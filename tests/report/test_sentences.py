"""Each "if" and "even if" is replayed through the user's own model, from its words alone."""

import html
import json
import pickle
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import kleor_dist as kd
from kleor_dist.errors import ModelError
from kleor_dist.jobs.clusters import connect
from kleor_dist.query import checking
from tests.projections.test_classifiers import fitted, pipeline, tumours  # noqa: F401
from tests.search.test_constraints import permitted

CLAIM = re.compile(r"(Even if|If) (.*?), it would (?:still )?be (?:class )?([^.]*)\.(?: |$)")


def claims(result, queries):
    """Each claim's kind and class, and the queries as its words change them."""
    change = re.compile(rf"({'|'.join(queries)}) were (.+?) instead of")
    found, rows = [], []
    for number, sentence in enumerate(result.sentences()):
        for kind, clauses, outcome in CLAIM.findall(sentence):
            row, named = queries.iloc[number].to_dict(), change.findall(clauses)
            for name, word in named:
                is_text = any(isinstance(each, str) for each in queries[name])
                row[name] = (
                    np.nan
                    if word == "missing"
                    else word
                    if is_text
                    else float(word.replace(",", ""))
                )
            rows.append(row)
            found.append((number, kind, outcome, [name for name, _ in named]))
    frame = pd.DataFrame(rows).astype(queries.dtypes.to_dict())
    return pd.DataFrame(found, columns=["query", "kind", "outcome", "columns"]), frame


def replay(result, queries, predict):
    said, changed = claims(result, queries)
    assert said["outcome"].tolist() == list(map(str, predict(changed)))
    own = np.array(list(map(str, predict(queries))))[said["query"]]
    assert ((said["outcome"] == own) == (said["kind"] == "Even if")).all()
    as_data = result.changes().groupby(["query", "kind"], sort=False)["column"].agg(list)
    assert as_data.tolist() == said["columns"].tolist()
    return said, changed


@pytest.mark.parametrize("form", ["csv", "frame"])
@pytest.mark.parametrize("kind", ["pipeline", "tuned", "boosting", "xgboost", "lightgbm"])
def test_every_claim_holds_and_has_no_change_to_spare(tumours, store, tmp_path, kind, form):  # noqa: F811
    model, frame = fitted(kind, tumours)
    cases, queries = frame[100:], frame[:100]
    cases.to_csv(tmp_path / "cases.csv", index=False)
    source = cases if form == "frame" else tmp_path / "cases.csv"
    result = kd.build_index(source, store, classifier=model, shard_rows=150).explain(queries, k=2)
    said, changed = replay(result, queries, model.predict)
    flips = said[said["kind"] == "If"]
    assert flips["query"].tolist() == list(range(100))
    for name in queries:
        some = flips[[name in each for each in flips["columns"]]]
        if len(some):
            own = queries.iloc[some["query"]]
            undone = changed.loc[some.index].assign(**{name: own[name].array})
            assert (model.predict(undone) == model.predict(own)).all()
    for change in result.changes().itertuples():
        real = cases[change.column].iloc[change.row]
        assert real == change.new_value or (pd.isna(real) and pd.isna(change.new_value))


@pytest.fixture(scope="module")
def wines():
    whole = load_wine(as_frame=True)
    table = whole.data.rename(columns=lambda name: name.replace("/", "_"))
    return table, whole.target


@pytest.mark.parametrize("kind", ["probabilities", "margins", "classes", "scores", "bands"])
def test_any_kind_of_output(wines, store, kind):
    table, labels = wines
    last = {"margins": LinearSVC(), "bands": LinearRegression()}.get(kind, LogisticRegression())
    model = make_pipeline(StandardScaler(), last).fit(table, labels)
    given = {"classes": lambda f: model.predict(f), "scores": lambda f: model.predict_proba(f)}  # noqa: PLW0108
    options = {"thresholds": [0.5, 1.5], "class_names": ["0", "1", "2"]} if kind == "bands" else {}
    index = kd.build_index(table[::2], store, classifier=given.get(kind, model), **options)

    def predict(frame):
        return np.digitize(model.predict(frame), [0.5, 1.5])

    queries = table[1::2]
    said, _ = replay(index.explain(queries), queries, predict)
    assert (said["kind"] == "If").sum() == (said["kind"] == "Even if").sum() == len(queries)
    assert said[said["kind"] == "If"]["columns"].map(len).mean() < (4.5 if kind == "classes" else 3)
    first = queries[predict(queries) == 0]
    said, _ = replay(index.explain(first, method="counterfactual", against=2), first, predict)
    assert said["outcome"].tolist() == ["2"] * len(first)


def test_a_network_on_the_columns(wines, store, tmp_path):
    import keras

    table, labels = wines
    keras.utils.set_random_seed(0)
    (normal := keras.layers.Normalization()).adapt(table.to_numpy())
    layers = normal, keras.layers.Dense(8, "relu"), keras.layers.Dense(3, "softmax")
    model = keras.Sequential([keras.Input((13,)), *layers])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    model.fit(table.to_numpy(), labels, epochs=3, verbose=0)
    table[::2].to_csv(source := tmp_path / "cases.csv", index=False)
    index = kd.build_index(source, store, projection=kd.LatentSpaceProjection(model, "penultimate"))
    queries, options = table[1::2], {"within": {"alcohol": 1}}
    result = index.explain(queries, **options)
    said, _ = replay(result, queries, lambda f: model.predict_on_batch(f.to_numpy()).argmax(1))
    assert (said["kind"] == "If").sum() == (result.nun_rows >= 0).sum() > 80
    assert np.abs(result.nun_cases[:, 0] - queries["alcohol"].to_numpy()).max() < 1 + 1e-9
    assert result.to_frame()["sentence"].tolist() == result.sentences()
    named = labels.map(dict(enumerate("abc")))
    projection = kd.LatentSpaceProjection(model, "penultimate")
    given = kd.build_index(source, tmp_path / "given", projection=projection, targets=named[::2])
    assert given.explain(queries[:1], named[1:2]).sentences()[0].count("case") >= 2
    source.unlink()
    assert "sentence" not in kd.open_index(store).explain(queries).to_frame()


def test_claims_obey_the_constraints_even_where_the_query_does_not(tumours, store):  # noqa: F811
    model, frame = fitted("pipeline", tumours)
    options = {
        "same": ["size"],
        "within": {"mean radius": (0.25, None)},
        "where": {"grade": [2, 3]},
    }
    queries = frame[:100]
    result = kd.build_index(frame[100:], store, classifier=model).explain(queries, **options)
    said, changed = replay(result, queries, model.predict)
    assert len(said) > 80
    assert permitted(changed, queries, **options)[said["query"], said.index].all()


def approves(frame):
    return np.where(frame["gain"] > 5000, "approved", "declined")


@pytest.fixture
def applicants():
    return pd.DataFrame({"id": ["ann", "bob"], "hours": [42, 43], "gain": [0, 9000]})


def test_the_column_that_matters_is_named(applicants, store):
    index = kd.build_index(applicants, store, classifier=approves)
    query = {"hours": 40, "gain": 0}
    assert index.explain(query).sentences() == [
        "Even if hours were 42 instead of 40, it would still be declined. "
        "If gain were 9,000 instead of 0, it would be approved. "
        "Note that hours 40 is outside the cases' 42 to 43."
    ]
    (line,) = index.explain(query).to_frame().to_dict("records")
    assert (line["id"], line["nun_id"]) == ("ann", "bob")
    assert json.loads(line["even_if_changes"]) == {"hours": 42}
    assert json.loads(line["if_changes"]) == {"gain": 9000}
    for unchecked in (
        index.explain(query, check=False),
        kd.open_index(store).explain(query, ["declined"]),
    ):
        assert unchecked.sentences()[0].startswith(
            "A similar case that is also declined has hours 42 instead of 40. The nearest case "
            "that is approved has hours 43 instead of 40 and gain 9,000 instead of 0."
        )
        with pytest.raises(kd.KleorError, match="No change was checked"):
            unchecked.changes()


def test_an_even_if_is_found_without_a_semi_factual(applicants, store):
    cases = applicants.assign(hours=[99, 43], tenure=[99, 0])
    index = kd.build_index(cases, store, classifier=approves)
    result = index.explain({"hours": 50, "gain": 0, "tenure": 0})
    assert not result.found.any()
    assert result.sentences()[0].startswith("Even if hours were 43 instead of 50, it would still")


def test_nothing_is_claimed_that_the_features_cannot_bring_about(applicants, store):
    index = kd.build_index(applicants, store, classifier=approves, features=["hours"])
    result = index.explain({"hours": 42.5, "gain": 0})
    assert "If" not in result.sentences()[0]
    assert result.sentences()[0].endswith("that is approved has hours 43 instead of 42.5.")
    assert result.changes()["kind"].tolist() == ["even_if"]


def test_nothing_is_claimed_of_a_class_that_is_not_the_models(applicants, store):
    index = kd.build_index(applicants, store, classifier=approves)
    result = index.explain({"hours": 42, "gain": 0}, ["approved"])
    assert result.changes().empty
    assert result.sentences()[0].endswith("The model itself does not make it approved.")


def test_borrowed_values_are_spelt_as_the_model_knows_them(store, tmp_path):
    text = "job,since,n\n" + "".join(
        f" {job},0{day}/02/2020,{n}\n"
        for job in ("clerk", "Nurse")
        for day in (1, 2)
        for n in (1, 2)
    )
    (source := tmp_path / "cases.csv").write_text(text)
    table = pd.read_csv(source)
    encoder = make_column_transformer((OneHotEncoder(), ["job", "since"]))  # It fails on any other.
    model = make_pipeline(encoder, LogisticRegression(C=99))
    model.fit(table, (table["job"] == " Nurse") & (table["since"] == "02/02/2020"))
    index = kd.build_index(source, store, classifier=model, date_format="%d/%m/%Y")
    result = index.explain(table[:1], method="counterfactual")
    assert result.changes()["new_value"].tolist() == [" Nurse", "02/02/2020"]
    assert result.sentences() == [
        "If job were Nurse instead of clerk and since were 2020-02-02 instead of 2020-02-01, "
        "it would be class True."
    ]


def test_spellings_and_blanks_that_only_the_model_tells_apart(store):
    table = pd.DataFrame({"home": ["RENT", "OWN", "rent", "OWN"], "pay": [90, 10, 11, 12]})
    index = kd.build_index(
        table, store, classifier=lambda f: np.where(f.home == "rent", " yes", " no")
    )
    (sentence,) = index.explain(table[1:2]).sentences()
    assert sentence.endswith("If home were rent instead of OWN, it would be yes.")


def test_no_claim_breaks_a_constraint_on_metadata_that_the_model_takes(applicants, store):
    index = kd.build_index(applicants, store, classifier=approves, metadata=["hours"])
    result = index.explain({"hours": [40, 43], "gain": [0, 0]}, where={"hours": (41, None)})
    assert result.changes()["query"].tolist() == [1]


def test_blocks_workers_and_pickles_change_nothing(tumours, store, monkeypatch):  # noqa: F811
    model, frame = fitted("pipeline", tumours)
    index = kd.build_index(frame[100:], store, classifier=lambda f: model.predict_proba(f))  # noqa: PLW0108
    expected = index.explain(frame[:100]).sentences()
    monkeypatch.setattr(checking, "_BLOCK_QUERIES", 30)
    assert pickle.loads(pickle.dumps(index.explain(frame[:100]))).sentences() == expected
    with connect(workers=1) as client:
        there = kd.open_index(store, classifier=model.predict_proba, client=client)
        assert there.explain(frame[:100]).sentences() == expected
        later = there.explain(frame[:100])
    assert later.sentences() == expected
    assert index.explain(frame[:0]).changes().empty


def test_a_model_that_refuses_a_hybrid_says_how_to_go_on(applicants, store):
    def fussy(frame):
        assert not ((frame["hours"] == 40) & (frame["gain"] > 0)).any(), "unheard of"
        return approves(frame)

    result = kd.build_index(applicants, store, classifier=fussy).explain({"hours": 40, "gain": 0})
    with pytest.raises(ModelError, match=r"--no-check.*unheard of"):
        result.sentences()


def test_commands_carry_the_sentence_the_label_and_every_difference(wines, store, tmp_path, kleor):
    table, labels = wines
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, labels)
    joblib.dump(model, saved := tmp_path / "model.joblib")
    table.assign(label=labels)[::2].to_csv(cases := tmp_path / "cases.csv", index=False)
    table.assign(label=7)[1:2].to_csv(queries := tmp_path / "queries.csv", index=False)
    kleor("index", cases, store, "--classifier", saved)
    for out in ("out.csv", "out.html"):
        kleor("explain", store, queries, "--classifier", saved, "--out", tmp_path / out)
    (line,) = pd.read_csv(tmp_path / "out.csv").to_dict("records")
    page = (tmp_path / "out.html").read_text()
    assert (line["query_label"], line["target"]) == (7, 0)
    assert len(CLAIM.findall(line["sentence"])) == 2
    assert line["sentence"] in html.unescape(page)
    assert all(f"<th>{name}</th>" in page.replace("<wbr>", "") for name in table)
