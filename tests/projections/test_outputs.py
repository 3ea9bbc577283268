"""What a model's output means is read from the model, or asked for; it is never guessed."""

import json
import logging
import shutil
import zipfile

import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine

import kleor_dist as kd
from kleor_dist.errors import ModelError
from tests.projections import layers as own_layers
from tests.projections.photographs import assert_features, classes_of
from tests.store import specimen

WINES = load_wine(as_frame=True).data
ROWS = ((WINES - WINES.mean()) / WINES.std()).to_numpy(np.float32)


def network(*head, loss=None):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((13,)), layers.Dense(8, "tanh", name="hidden"), *head])
    if loss:
        model.compile(loss=loss)
    return model


def build(model, store, cases=ROWS, layer="penultimate", **options):
    return kd.build_index(
        cases, store, projection=kd.LatentSpaceProjection(model, layer), **options
    )


def test_a_sigmoid_before_a_linear_activation(store):
    model = network(layers.Dense(1, "sigmoid"), layers.Activation("linear", dtype="float32"))
    index, chances = build(model, store), model(ROWS).numpy()[:, 0]
    assert classes_of(index) == (chances > 0.5).tolist()
    assert_allclose(index.explain(ROWS).confidence, np.maximum(chances, 1 - chances), atol=1e-6)

    cut = build(model, store, thresholds=[0.3], class_names=["sound", "fraud"])
    assert cut.last_build.shards_projected == 0
    result, expected = kd.open_index(store).explain(ROWS), np.where(chances > 0.3, "fraud", "sound")
    assert classes_of(cut) == result.targets.tolist() == expected.tolist()
    frame = result.to_frame()
    assert_allclose(
        frame["query_confidence"], np.where(chances > 0.3, chances, 1 - chances), atol=1e-6
    )
    for targets in (expected, (chances > 0.3).astype(int)):
        assert_array_equal(cut.explain(ROWS, targets).rows, result.rows)
    with pytest.raises(kd.KleorError, match=r"no class 'frod'.*'sound', 'fraud'"):
        cut.explain(ROWS[:1], against="frod")
    with pytest.raises(kd.KleorError, match="between 0 and 1"):
        build(model, store, thresholds=[0])


def test_one_linear_output_is_a_logit_only_if_the_loss_says_so(store):
    model = network(layers.Dense(1), loss="mse")
    with pytest.raises(kd.KleorError, match="thresholds"):
        build(model, store)
    amounts, index = model(ROWS).numpy()[:, 0], build(model, store, thresholds=[-0.5, 0.5])
    assert classes_of(index) == np.digitize(amounts, [-0.5, 0.5]).tolist()
    assert_array_equal(index.explain(ROWS).targets, classes_of(index))
    assert index.confidence([0]).mask.all()

    model = network(layers.Dense(1), loss=keras.losses.BinaryCrossentropy(from_logits=True))
    assert classes_of(build(model, store.with_name("other"))) == (amounts > 0).tolist()


def test_several_labels_need_an_output(store):
    model = network(layers.Dense(4, "sigmoid"))
    with pytest.raises(kd.KleorError, match=r"several labels.*output"):
        build(model, store)
    chances = model(ROWS).numpy()
    assert classes_of(build(model, store, output=2)) == (chances[:, 2] > 0.5).tolist()
    assert classes_of(build(model, store, output="argmax")) == chances.argmax(axis=1).tolist()
    given = build(model, store, output=None, targets=np.arange(178) % 2)
    with pytest.raises(kd.KleorError, match="give their targets"):
        given.explain(ROWS)


@pytest.mark.parametrize("as_dict", [False, True])
def test_one_of_several_outputs(store, as_dict):
    keras.utils.set_random_seed(0)
    hidden = layers.Dense(8, "tanh", name="embedding")(rows := keras.Input((13,)))
    ends = {"embedding": hidden, "kind": layers.Dense(3, "softmax", name="kind")(hidden)}
    ends["fraud"] = layers.Dense(1, "sigmoid", name="fraud")(inner := layers.Dense(5)(hidden))
    model = keras.Model(rows, ends if as_dict else list(ends.values()))
    with pytest.raises(kd.KleorError, match="name the one that gives the class"):
        build(model, store)
    projection = kd.LatentSpaceProjection(model, "penultimate", output="fraud")
    index = kd.build_index(ROWS, store, projection=projection)
    features, chances = keras.Model(rows, [inner, ends["fraud"]])(ROWS)
    assert_features(index, features)
    assert_array_equal(kd.open_index(store).explain(ROWS).targets, chances[:, 0] > 0.5)


def test_the_penultimate_layer_under_a_custom_head(store):
    model = network(own_layers.CosineHead(3))
    with pytest.raises(kd.KleorError, match="unclear meaning"):
        build(model, store)
    index = build(model, store, output="argmax")
    assert_features(index, model.layers[0](ROWS))
    assert classes_of(index) == np.argmax(model(ROWS), axis=1).tolist()


def test_a_model_that_differs_between_passes_is_refused(store):
    dropped = layers.Dropout(0.5)(layers.Dense(32)(rows := keras.Input((13,))), training=True)
    with pytest.raises(kd.KleorError, match="Two passes"):
        build(keras.Model(rows, layers.Dense(2)(dropped)), store)


def test_an_edited_activation_projects_everything_again(store, monkeypatch):
    model = network(layers.Dense(4, own_layers.softened), layers.Dense(3))
    assert build(model, store).version == build(model, store).version == 1
    monkeypatch.setattr("inspect.getsource", lambda function: "edited")
    assert build(model, store).last_build.shards_projected == 1


@pytest.mark.parametrize("as_dict", [False, True])
def test_named_inputs_take_a_tables_columns_and_text(store, tmp_path, as_dict):
    keras.utils.set_random_seed(0)
    table = WINES[["hue", "ash"]].assign(note=[f" dry red {n % 7}" * (n % 3) for n in range(178)])
    note, hue = keras.Input((), dtype="string", name="note"), keras.Input((1,), name="hue")
    words = layers.TextVectorization(output_mode="count", vocabulary=["dry", "red", "1", "2"])
    joined = layers.Concatenate()([layers.Dense(3)(words(note)), hue])
    model = keras.Model(
        {"note": note, "hue": hue} if as_dict else [note, hue], layers.Dense(3)(joined)
    )
    table.to_csv(source := tmp_path / "wines.csv", index=False)
    index = build(model, store, source)
    columns = {"note": table["note"].to_numpy(object), "hue": table[["hue"]].to_numpy()}
    features, logits = keras.Model(
        {"note": note, "hue": hue}, [joined, model.output]
    ).predict_on_batch(columns)
    assert_features(index, features)
    result = kd.open_index(store).explain(table[:9], method="similar")
    assert_array_equal(result.targets, logits[:9].argmax(axis=1))
    assert not result.distances.any()
    assert table["note"][1] in result.cases[1, 0].tolist()
    result.save_report(tmp_path / "report.html")


def test_a_model_of_text(store):
    texts = [f"a {'dry' if n % 2 else 'sweet'} wine, number {n % 5}" for n in range(20)]
    words = layers.TextVectorization(
        vocabulary=["dry", "sweet", "1", "2"], output_sequence_length=6
    )
    body = layers.Embedding(6, 4), layers.Flatten(), layers.Dense(2, "softmax")
    model = keras.Sequential([keras.Input((1,), dtype="string"), words, *body])
    index = build(model, store, texts)
    assert (
        classes_of(index)
        == model.predict_on_batch(np.array(texts, object)[:, None]).argmax(1).tolist()
    )
    assert index.explain(texts[3], method="similar").cases.tolist() == [[texts[3]]]


def test_a_models_own_exception_names_the_batch(store):
    lookup = layers.IntegerLookup(
        vocabulary=[*range(1, 400)], num_oov_indices=0, output_mode="one_hot"
    )
    model = keras.Sequential([keras.Input((1,), dtype="int64"), lookup, layers.Dense(2)])
    with pytest.raises(ModelError, match="The cases, rows 256 to 499: InvalidArgumentError"):
        build(model, store, np.arange(1, 501)[:, None])


def test_queries_that_share_their_nuns_are_pointed_out(store, caplog):
    cases = np.random.default_rng(0).normal(size=(2200, 13)).astype(np.float32)
    model = network(layers.Dense(2, "softmax"))
    for layer, is_said in [(-1, True), ("penultimate", False)]:
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            build(model, store, cases[200:], layer).explain(cases[:200])
        assert ("share 2 NUNs" in caplog.text and "earlier layer" in caplog.text) == is_said


def test_files_that_keras_3_cannot_load_get_true_advice(store, tmp_path):
    with zipfile.ZipFile(old := tmp_path / "old.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
    with pytest.raises(kd.KleorError, match=r"Keras 2.*load_weights"):
        build(old, store)
    (tmp_path / "exported").mkdir()
    (tmp_path / "exported/saved_model.pb").touch()
    with pytest.raises(kd.KleorError, match="is a SavedModel"):
        build(tmp_path / "exported", store)


def test_an_activation_that_keras_3_redefined_is_refused(store, tmp_path):
    import h5py
    import keras

    layer = keras.layers.Dense(2, "hard_sigmoid")
    keras.Sequential([keras.Input(ROWS.shape[1:]), layer]).save(path := tmp_path / "old.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = "2.15.0"
    with pytest.raises(kd.KleorError, match="Keras 2's hard_sigmoid"):
        build(path, store)


def test_what_format_1_misread_answers_as_it_did_until_the_next_build(store):
    """Its model ends in a sigmoid and a linear activation, and every case was class 1."""
    shutil.unpack_archive(specimen.FORMATS / "1-misread.zip", store)
    old = kd.open_index(store)
    assert set(old.explain(ROWS, method="similar").targets.tolist()) == set(classes_of(old)) == {1}
    assert classes_of(kd.build_index(ROWS, store)) == (ROWS[:, 0] > 0).tolist()
