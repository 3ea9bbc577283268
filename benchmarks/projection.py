"""Whole builds through a model, beside its framework's own best practice. The models are loaded."""

import shutil
from functools import partial

import numpy as np
from distributed import Client

import kleor_dist as kd
from benchmarks import timing, workloads
from benchmarks.photographs import SIZE, save_photographs
from kleor_dist.execution import host


def _compare(name, count, folder, builds, peers):
    clear = partial(shutil.rmtree, folder / "store", ignore_errors=True)
    times = timing.take_turns(*builds.values(), *peers.values(), turns=3, before=clear)
    for where, ours in zip(builds, times, strict=False):
        for peer, theirs in zip(peers, times[len(builds) :], strict=True):
            rates = f"{count / ours:,.0f} and {count / theirs:,.0f} a second"
            timing.compare(f"{count:,} {name}{where}", ours, theirs, peer, rates)


def _keras(name, model, count, folder, bare=False):
    """In this process, and on a Dask worker that has one thread and all the cores."""
    import keras
    import tensorflow as tf

    source = save_photographs(folder / f"{count}", count)
    model.save(path := folder / "model.keras")
    both = keras.Model(model.inputs[0], [model.layers[-1].input, model.outputs[0]])

    def load(path):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), SIZE)

    # With AUTOTUNE, a pass ends only at the tuner's next tick, which can double a short one.
    dataset = tf.data.Dataset.from_tensor_slices(sorted(map(str, source.glob("*/*"))))
    (untuned := tf.data.Options()).autotune.enabled = False
    dataset = dataset.map(load, host.cores()).batch(32).prefetch(2).with_options(untuned)
    peers = {"`tf.data` into `predict`": partial(both.predict, dataset, verbose=0)}
    if bare:
        batch = np.zeros((4, *SIZE, 3), np.float32)
        peers["a bare loop"] = lambda: [both.predict_on_batch(batch) for _ in range(count // 4)]
    options = {"projection": kd.LatentSpaceProjection(path, "penultimate"), "preprocess": "none"}
    build = partial(kd.build_index, source, folder / "store", **options)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=1, **local) as client:
        builds = {"": build, ", on a worker": partial(build, client=client)}
        _compare(f"JPEGs through {name}", count, folder, builds, peers)


def decoding(folder, count=6000):
    import keras

    layers = keras.layers.MaxPooling2D(1, 56), keras.layers.Flatten(), keras.layers.Dense(2)
    model = keras.Sequential([keras.Input((*SIZE, 3)), *layers])
    _keras("a model that costs nothing", model, count, folder)


def keras_models(folder):
    from keras import applications

    _keras("Keras's MobileNetV2", applications.MobileNetV2(weights=None), 1000, folder)
    _keras("Keras's ResNet-50", applications.ResNet50(weights=None), 200, folder, bare=True)


def torch_model(folder, count=600):
    import torch
    import torchvision

    source = save_photographs(folder / "photographs", count)
    model = torchvision.models.mobilenet_v2().eval()
    transform = torchvision.models.MobileNet_V2_Weights.DEFAULT.transforms()
    dataset = torchvision.datasets.ImageFolder(source, transform)

    def loop():
        with torch.inference_mode():
            for images, _ in torch.utils.data.DataLoader(dataset, 32, num_workers=host.cores()):
                model(images)

    projection = kd.LatentSpaceProjection(model, "penultimate", transform=transform)
    build = partial(kd.build_index, source, folder / "store", projection=projection)
    _compare(
        "JPEGs through PyTorch's MobileNetV2", count, folder, {"": build}, {"a `DataLoader`": loop}
    )


def sentences(folder, count=5000):
    from sentence_transformers import SentenceTransformer

    name, texts = "sentence-transformers/all-MiniLM-L6-v2", workloads.glosses()[0][::20][:count]
    peer = partial(SentenceTransformer(name, device="cpu").encode, texts)
    build = partial(
        kd.build_index, texts, folder / "store", projection=kd.PretrainedProjection(name)
    )
    _compare(
        "glosses through MiniLM", count, folder, {"": build}, {"`SentenceTransformer.encode`": peer}
    )


def classifier(folder, count=500_000):
    import pandas as pd
    from sklearn.ensemble import HistGradientBoostingClassifier

    cases, classes = (np.array(each[:count]) for each in workloads.load("latent")[:2])
    table = pd.DataFrame(cases[:, np.argsort(cases.var(axis=0))[-18:]].round(3)).add_prefix("x")
    table["region"] = pd.Categorical.from_codes(table.index % 4, ["north", "south", "east", "west"])
    model = HistGradientBoostingClassifier().fit(table[:20_000], classes[:20_000] < 5)
    table.to_parquet(path := folder / "table.parquet")
    build = partial(kd.build_index, path, folder / "store", classifier=model)
    peers = {"pandas into `predict_proba`": lambda: model.predict_proba(pd.read_parquet(path))}
    _compare("rows through gradient boosting", count, folder, {"": build}, peers)
