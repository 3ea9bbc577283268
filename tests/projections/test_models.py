import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal

import kleor_dist as kd
from kleor_dist.projections import AttributionProjection, HadamardProjection, LatentSpaceProjection
from tests.oracle import assert_same, brute_force
from tests.projections.layers import Doubling

IMAGES = np.random.default_rng(0).standard_normal((300, 6, 6, 2), np.float32)
GOLDEN = Path(__file__).parents[1] / "golden/latent"


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def residual():
    """A classifier around a nested residual block, and a function that gives its tensors."""
    keras.utils.set_random_seed(1)
    first, second = layers.Conv2D(4, 3, activation="relu"), layers.Conv2D(4, 3, padding="same")
    hidden, last = layers.Dense(8, "tanh", name="hidden"), layers.Dense(3, "softmax", name="dense")
    inner = keras.Input((6, 6, 2))
    block = keras.Model(inner, layers.Add()([(skip := first(inner)), second(skip)]), name="block")
    model = keras.Sequential([keras.Input((6, 6, 2)), block, layers.Flatten(), hidden, last])

    def tensors(inputs):
        found = {None: inputs, "last_conv": second(skip := first(inputs))}
        found["block"] = found[0] = skip + found["last_conv"]
        found["penultimate"] = found["hidden"] = hidden(tf.reshape(found[0], (len(inputs), -1)))
        found["logits"] = found["hidden"] @ last.kernel + last.bias
        return found | {-1: tf.nn.softmax(found["logits"])}

    return model, tensors


def slopes(tensors, layer, targets=None, of=-1):
    with tf.GradientTape() as tape:
        tape.watch(inputs := tf.constant(IMAGES))
        found = tensors(inputs)
        chosen = found[of] * tf.one_hot(np.argmax(found[-1], 1) if targets is None else targets, 3)
    return found[layer].numpy(), tape.gradient(chosen, found[layer]).numpy()


@pytest.mark.parametrize("layer", ["last_conv", "block", 0, "hidden", "penultimate", "logits", -1])
def test_layers_of_a_nested_residual_model(residual, layer):
    model, tensors = residual
    close(LatentSpaceProjection(model, layer)(IMAGES), tensors(IMAGES)[layer])


@pytest.mark.parametrize("layer", [None, "last_conv", "penultimate", "logits"])
def test_hadamard(residual, layer):
    model, tensors = residual
    targets = np.arange(300) % 3
    close(
        HadamardProjection(model, layer)(IMAGES, targets),
        np.multiply(*slopes(tensors, layer, targets)),
    )


def test_hadamard_of_logits_of_halves_and_of_an_operator(residual):
    model, tensors = residual
    of_logits = HadamardProjection(model, "hidden", logits=True)
    close(of_logits(IMAGES), np.multiply(*slopes(tensors, "hidden", of="logits")))
    halves = HadamardProjection(
        features_extractor=keras.Sequential([keras.Input((6, 6, 2)), *model.layers[:-1]]),
        predictor=keras.Sequential(model.layers[-1:]),
        operator=lambda head, features, targets: 2 * head(features) * targets,
    )
    close(halves(IMAGES), 2 * np.multiply(*slopes(tensors, "hidden")))


def test_attributions(residual):
    class Constant:
        def __init__(self, head, weight):
            self.head, self.weight = head, weight

        def explain(self, features, targets):
            assert self.head(features).shape == targets.shape
            return tf.ones_like(features) * self.weight

    model, tensors = residual
    features, gradient = slopes(tensors, "hidden")
    close(AttributionProjection(model, latent_layer="hidden")(IMAGES), features * np.abs(gradient))
    close(AttributionProjection(model, Constant, "hidden", weight=3)(IMAGES), features * 3)
    over_channels = np.abs(slopes(tensors, None)[1]).max(axis=-1, keepdims=True)
    close(AttributionProjection(model)(IMAGES), IMAGES * over_channels)
    with pytest.raises(kd.KleorError, match="skips layer"):
        AttributionProjection(model, Constant, "last_conv", weight=3)


def test_wrong_layers_are_refused_at_once(residual):
    with pytest.raises(kd.KleorError, match="no gradient"):
        HadamardProjection(residual[0], -1)
    with pytest.raises(kd.KleorError, match="no layer 'last_conv'"):
        LatentSpaceProjection(keras.Sequential([keras.Input((3,)), layers.Dense(2)]), "last_conv")


@pytest.mark.parametrize("kind", [LatentSpaceProjection, HadamardProjection])
def test_workers_project_and_predict_with_the_stored_model(residual, store, client, kind):
    model, tensors = residual
    options = {"shard_rows": 100, "client": client}
    kd.build_index(IMAGES, store, projection=kind(model, "hidden"), **options)
    index = kd.open_index(store, client=client)
    features, classes = index.features.compute(), np.argmax(tensors(IMAGES)[-1], axis=1)
    close(features, kind(model, "hidden")(IMAGES))
    expected = brute_force(features, classes, features[:9], classes[:9], k=3)
    assert_same(index.explain(IMAGES[:9], k=3), expected)
    assert index.info()["projected_on"] == ("cpu",)
    again = kd.build_index(IMAGES, store, projection=kind(model, "hidden"), **options)
    assert (again.version, again.last_build.shards_projected) == (1, 0)


def test_features_that_depend_on_targets_follow_them(residual, store):
    model, tensors = residual
    targets, options = np.arange(300) % 3, {"projection": HadamardProjection(model, "hidden")}
    kd.build_index(IMAGES, store, targets=targets, shard_rows=100, **options)
    targets[150] = 1
    index = kd.build_index(IMAGES, store, targets=targets, **options)
    assert index.last_build.shards_projected == 1
    close(index.features.compute(), np.multiply(*slopes(tensors, "hidden", targets)))


def test_the_example_of_xpliques_documentation(residual):
    model, tensors = residual
    targets = tf.one_hot(np.argmax(tensors(IMAGES)[-1], axis=1), 3)
    projection = LatentSpaceProjection(model, latent_layer="last_conv")
    explainer = kd.KLEORGlobalSim(
        cases_dataset=IMAGES,
        targets_dataset=targets,
        k=1,
        case_returns="all",
        projection=projection,
    )
    out = explainer.explain(inputs=IMAGES[:5], targets=targets[:5])
    assert (out["examples"].shape, out["nuns"].shape) == ((5, 2, 6, 6, 2), (5, 1, 6, 6, 2))
    assert_array_equal(explainer(IMAGES[:5])["nuns"], out["nuns"])


def with_layer(layer):
    return keras.Sequential([keras.Input((6, 6, 2)), layer, layers.Flatten(), layers.Dense(3)])


def test_a_custom_layer_works_where_it_can_be_imported(store, client, monkeypatch):
    projection = LatentSpaceProjection(with_layer(Doubling()), 0)
    index = kd.build_index(IMAGES, store, projection=projection, client=client)
    close(index.features.compute(), IMAGES.reshape(300, -1) * 2)
    monkeypatch.setattr("inspect.getsource", lambda layer: "edited")
    assert kd.build_index(IMAGES, store, projection=projection).last_build.shards_projected == 1


def test_code_in_a_model_is_never_stored(store):
    class Local(Doubling):
        pass

    for layer in (Local(), layers.Lambda(lambda x: x * 2)):
        projection = LatentSpaceProjection(with_layer(layer), 0)
        with pytest.raises(kd.KleorError, match="a module that every worker can import"):
            kd.build_index(IMAGES, store, projection=projection)
        explainer = kd.KLEORGlobalSim(IMAGES, None, projection=projection)
        close(explainer.index.features.compute(), IMAGES.reshape(300, -1) * 2)


@pytest.mark.dev_models
def test_a_torch_module_on_workers(store, client):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(6, 3, 2), nn.ReLU(True), nn.Flatten(), nn.Dropout(), nn.Linear(15, 4)
    )
    with torch.no_grad():
        convolved = module[0](torch.tensor(IMAGES))
        flat = convolved.relu().flatten(1)
        expected = {
            "last_conv": convolved,
            -1: flat,
            "penultimate": flat,
            "logits": module[4](flat),
        }
    for layer, features in expected.items():
        close(LatentSpaceProjection(module, layer)(IMAGES), features)
    index = kd.build_index(IMAGES, store, projection=LatentSpaceProjection(module), client=client)
    assert_array_equal(index.explain(IMAGES).targets, expected["logits"].argmax(1))
    assert module.training


@pytest.mark.dev_models
def test_keras_on_another_back_end():
    pytest.importorskip("torch")
    script = f"""
import sys, numpy as np, kleor_dist as kd
sys.modules["tensorflow"] = None
golden = np.load(r"{GOLDEN}/expected.npz")
projected = kd.HadamardProjection(r"{GOLDEN}/model.keras", "embedding")(golden["queries"])
print(np.abs(projected - golden["hadamard_embedding__projected_queries"]).max())
"""
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=environment)) < 1e-4
