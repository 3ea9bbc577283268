"""A Keras model gets the pixels that its user's own pipeline gives it."""

import io
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import kleor_dist as kd
from kleor_dist.images.pictures import Picture
from tests.projections.photographs import assert_features, classes_of, save_photographs
from tests.store import specimen

SIZE = 48, 40


def convolutional(*head, first=()):
    keras.utils.set_random_seed(0)
    body = layers.Conv2D(8, 3, 2), layers.BatchNormalization(), layers.ReLU(), layers.Flatten()
    return keras.Sequential([keras.Input((*SIZE, 3)), *first, *body, *head])


@pytest.fixture(scope="module")
def model():
    return convolutional(layers.Dense(16, "tanh"), layers.Dense(5, "softmax"))


def build(source, store, model, **options):
    projection = kd.LatentSpaceProjection(model, "penultimate")
    return kd.build_index(source, store, projection=projection, **{"preprocess": "0-1"} | options)


def loaded(folder, **options):
    dataset = keras.utils.image_dataset_from_directory(
        folder, image_size=SIZE, shuffle=False, verbose=False, **options
    )
    return np.concatenate([images for images, _ in dataset]) / 255


@pytest.mark.parametrize(
    ("resize", "options"),
    [
        (None, {}),
        ("crop", {"crop_to_aspect_ratio": True}),
        ("pad", {"pad_to_aspect_ratio": True}),
        ("nearest", {"interpolation": "nearest"}),
        (["crop", "nearest"], {"crop_to_aspect_ratio": True, "interpolation": "nearest"}),
    ],
)
def test_the_predictions_of_image_dataset_from_directory(
    photographs, store, model, resize, options
):
    Image.open(photographs / "flower/000.jpg").convert("RGBA").rotate(20).save(
        photographs / "flower/clear.png"
    )
    pixels = loaded(photographs, **options)
    index, expected = build(photographs, store, model, resize=resize), model(pixels).numpy()
    assert_features(index, keras.Sequential(model.layers[:-1])(pixels))
    assert classes_of(index) == expected.argmax(axis=1).tolist()
    assert_allclose(index.confidence(range(13)), expected.max(axis=1), atol=1e-4)
    result = kd.open_index(store).explain(photographs, method="similar")
    assert_array_equal(result.targets, classes_of(index))
    assert not result.distances.any()
    assert_allclose(result.cases[:, 0], 255 * pixels, atol=0.51)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *[(mode, "JPEG") for mode in ("RGB", "L", "CMYK")],
        *[(mode, "PNG") for mode in ("RGB", "RGBA", "LA", "P", "I;16")],
        ("P", "GIF"),
        ("RGB", "BMP"),
    ],
)
def test_each_kind_of_file_is_decoded_as_by_tensorflow(photographs, mode, kind):
    image = Image.open(photographs / "temple/000.jpg")
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image.convert("L")) * np.uint16(250))
    image.convert(mode).save(file := io.BytesIO(), kind)
    for channels in (3, 1) if kind == "PNG" or (kind, mode) == ("JPEG", "RGB") else (3,):
        decoded = tf.image.decode_image(file.getvalue(), channels, expand_animations=False)
        for size in (SIZE, (400, 530)):
            pixels = Picture(file.getvalue(), "", (*size, channels), "antialias").pixels()
            assert_allclose(pixels, tf.image.resize(decoded, size, antialias=True), atol=2e-3)


@pytest.mark.parametrize("ending", ["tiff", "pgm"])
@pytest.mark.parametrize("with_model", [False, True])
def test_sixteen_bits_lose_no_precision(tmp_path, store, ending, with_model):
    levels = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    (tmp_path / "scans").mkdir()
    Image.fromarray(levels).save(tmp_path / f"scans/a.{ending}")
    flat = keras.Sequential([keras.Input((64, 64, 1)), layers.Flatten()])
    options = {"projection": kd.LatentSpaceProjection(flat), "preprocess": "none"}
    index = kd.build_index(
        tmp_path / "scans", store, **(options if with_model else {"image_size": (64, 64, 1)})
    )
    assert_allclose(index.features.compute()[0] * 257, levels.ravel(), rtol=1e-6)


def test_images_and_arrays_of_any_size_are_queries(tmp_path, store, model):
    save_photographs(folder := tmp_path / "photographs")
    Image.open(folder / "temple/000.jpg").save(path := folder / "temple/lossless.png")
    index, image = build(folder, store, model), Image.open(path)
    pixels = np.asarray(image)
    for query in (image, [image], pixels, pixels[None], [pixels], pixels[None].astype(float)):
        result = index.explain(query, method="similar")
        assert (result.ids.tolist(), result.distances.tolist()) == (
            [["temple/lossless.png"]],
            [[0]],
        )
    assert index.explain([image, pixels[:99]], method="similar").plot()
    with pytest.raises(kd.KleorError, match="0 to 255"):
        index.explain(pixels / 255)


def test_a_backbone_predicts_nothing_and_the_labels_serve(photographs, store):
    keras.utils.set_random_seed(0)
    steps = layers.Conv2D(64, 3), layers.BatchNormalization(), layers.ReLU()
    backbone = keras.Sequential([keras.Input((*SIZE, 3)), *steps, layers.GlobalAvgPool2D()])
    index = build(photographs, store, backbone)
    assert_features(index, backbone(loaded(photographs)))
    assert classes_of(index) == ["flower"] * 6 + ["temple"] * 6
    assert index.explain(photographs).nun_classes.tolist() == ["temple"] * 6 + ["flower"] * 6


def test_pixels_that_are_scaled_twice_are_pointed_out(photographs, store):
    model = convolutional(layers.Dense(2), first=[layers.Rescaling(1 / 255)])
    assert "scales the pixels twice" in str(build(photographs, store, model).info()["notes"])
    assert "twice" not in str(build(photographs, store, model, preprocess="none").info()["notes"])


@pytest.mark.parametrize("order", [sorted(range(12), key=str), list(range(12))])
def test_folders_name_the_classes_in_the_order_that_the_model_bears_out(tmp_path, store, order):
    """The model's n-th output is for the n-th folder in `order`."""
    for output, label in enumerate(order):
        (tmp_path / f"digits/{label}").mkdir(parents=True)
        for copy in range(3):
            pixels = np.eye(12, dtype=np.uint8)[output, None] * (200 + copy)
            Image.fromarray(pixels).save(tmp_path / f"digits/{label}/{copy}.png")
    model = keras.Sequential([keras.Input((1, 12, 1)), layers.Flatten(), layers.Dense(12)])
    model.set_weights([np.eye(12), np.zeros(12)])
    index = build(tmp_path / "digits", store, model)
    assert classes_of(index) == index.labels(range(36)).tolist()
    result = index.explain(tmp_path / "digits/3", against=10)
    assert (result.targets.tolist(), result.nun_labels.tolist()) == ([3] * 3, [10] * 3)
    assert index.audit().to_frame()["class"].tolist() == classes_of(index)

    renamed = build(tmp_path / "digits", store, model, class_names=order[::-1])
    assert renamed.last_build.shards_projected == 0
    assert "out of order" in str(renamed.info()["notes"])
    model.set_weights([np.roll(np.eye(12), 1, axis=1), np.zeros(12)])
    shifted = build(tmp_path / "digits", store, model, class_names=None)
    assert "the classes go by number" in str(shifted.info()["notes"])
    with pytest.raises(kd.KleorError, match="12 classes, but 2 class_names"):
        build(tmp_path / "digits", store, model, class_names=["a", "b"])


def test_an_image_that_the_model_cannot_decode(photographs, store, model, client):
    whole = (path := photographs / "flower/000.jpg").read_bytes()
    path.write_bytes(whole[:2000])
    assert list(build(photographs, store, model, on_error="skip", client=client).skipped) == [0]
    with pytest.raises(kd.KleorError, match=r"flower/000\.jpg: .*truncated"):
        build(photographs, store, model, on_error="raise")
    with pytest.raises(kd.KleorError, match=r"flower/000\.jpg: .*truncated"):
        kd.open_index(store).explain(photographs, method="similar")


def test_features_do_not_depend_on_the_other_images(photographs, tmp_path, model):
    together = build(photographs, tmp_path / "one", model).features.compute()
    apart = build(photographs, tmp_path / "many", model, shard_rows=5).features.compute()
    assert_array_equal(together, apart)


def test_a_store_of_format_1_keeps_its_recipe_and_says_how_to_move(tmp_path, store, kleor):
    shutil.unpack_archive(specimen.FORMATS / "1-images.zip", store)
    source = specimen.save_images(tmp_path)
    assert "--resize bilinear" in kleor("index", source, store)
    assert kd.open_index(store).last_build.shards_projected == 0
    moved = kleor("index", source, store, "--resize", "bilinear")
    assert "resize: from pillow to bilinear" in moved
    assert "0.1" not in moved


def test_the_command_line_is_free_of_tensorflows_chatter(photographs, store, model, tmp_path):
    model.save(path := tmp_path / "model.h5")
    command = (
        "-m",
        "kleor_dist",
        "index",
        photographs,
        store,
        "--model",
        path,
        "--preprocess",
        "0-1",
    )
    ran = subprocess.run(
        [sys.executable, *command], capture_output=True, text=True, env={}, check=True
    )
    assert ran.stderr == ""
    assert classes_of(kd.open_index(store)) == np.argmax(model(loaded(photographs)), 1).tolist()
