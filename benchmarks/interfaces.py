"""Xplique's classes, the command line from a cold start, building, and fetching cases."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import kleor_dist as kd
from benchmarks import timing, workloads


def _run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout


def explainers(folder):
    """Xplique pins an older TensorFlow, so XPLIQUE_PYTHON names the Python of its environment."""
    if not (their_python := os.environ.get("XPLIQUE_PYTHON")):
        print("Set XPLIQUE_PYTHON to compare with Xplique.", file=sys.stderr)
        return
    cases, classes, queries, targets = workloads.load("latent")
    one_hot, script = np.eye(10, dtype=np.float32), Path(__file__).with_name("explainer.py")

    def seconds(module, rows, count, *batch_sizes):
        np.savez(
            data := folder / "data.npz",
            cases=cases[:rows],
            targets=one_hot[classes[:rows]],
            labels=classes[:rows],
            queries=queries[:count],
            query_targets=one_hot[targets[:count]],
        )
        python = sys.executable if module == "kleor_dist" else their_python
        return json.loads(_run(python, script, module, data, *batch_sizes).splitlines()[-1])

    ours = seconds("kleor_dist", 100_000, 2000, 1000)["warm"]
    theirs = seconds("xplique.example_based", 100_000, 100, 250, 1000, 4000)["warm"] * 20
    timing.compare("KLEORGlobalSim, subset", ours, theirs, "Xplique", "20 times its 100 queries")
    ours, theirs = (
        statistics.median(seconds(module, 1000, 100, 1000)["first"] for _ in range(3))
        for module in ("kleor_dist", "xplique.example_based")
    )
    name = "Constructor and first call, 1,000 rows, 100 queries"
    timing.compare(name, ours, theirs, "Xplique", "fresh process, after imports")


def command_line(folder):
    cases, classes, queries, targets = workloads.load("latent")
    kd.build_index(cases, folder / "store", targets=classes)
    np.savez(folder / "query.npz", inputs=queries[:1], targets=targets[:1])
    kleor = partial(_run, sys.executable, "-m", "kleor_dist")
    explain = "explain", folder / "store", folder / "query.npz", "--out", folder / "out.parquet"
    for name, arguments, imports in [
        ("`kleor --help`", ["--help"], "argparse"),
        ("`kleor explain`, latent, 1 query", explain, "numba, pyarrow.parquet"),
    ]:
        bare = partial(_run, sys.executable, "-c", f"import {imports}")
        times = timing.take_turns(partial(kleor, *arguments), bare)
        timing.compare(name, *times, f"importing {imports}")


def building(folder):
    import zarr

    cases, classes = map(np.array, workloads.load("latent")[:2])

    def write():
        zarr.create_array(folder / "store", data=cases, chunks=(32768, 256), compressors=None)
        for path in (folder / "store").rglob("*"):
            os.fsync(descriptor := os.open(path, os.O_RDONLY))
            os.close(descriptor)

    build = partial(kd.build_index, cases, folder / "store", targets=classes)
    clear = partial(shutil.rmtree, folder / "store", ignore_errors=True)
    times = timing.take_turns(build, write, turns=3, before=clear)
    timing.compare("Building latent", *times, "zarr write with fsync")

    clear()
    index, rows = build(), np.random.default_rng(0).integers(len(cases), size=(2000, 6))
    mapped = workloads.load("latent").cases
    times = timing.take_turns(partial(index.cases, rows), partial(mapped.take, rows, axis=0))
    timing.compare("Fetching 12,000 cases of latent", *times, "a mapped .npy, unchecked")


def projecting(folder):
    import keras

    images = np.concatenate(list(workloads.shifted_fashion(300_000)))
    np.save(folder / "images.npy", images)
    layers = [keras.layers.Conv2D(width, 3, activation="relu") for width in (32, 64, 64)]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(128, name="embedding")]
    wider = keras.Sequential([keras.Input((28, 28, 1)), *layers, *head, keras.layers.Dense(10)])
    np.save(folder / "fewer.npy", images[:20_000])
    small = keras.saving.load_model(workloads.fashion_model(), compile=False)
    for name, model, file in [("latent's", small, "images.npy"), ("a wider", wider, "fewer.npy")]:
        both = keras.Model(model.inputs[0], [model.get_layer("embedding").output, model.outputs[0]])
        inputs = np.load(folder / file)

        def bare(both=both, inputs=inputs):
            for start in range(0, len(inputs), 250):
                both.predict_on_batch(inputs[start : start + 250])

        projection = kd.LatentSpaceProjection(model, "embedding")
        build = partial(kd.build_index, folder / file, folder / "store", projection=projection)
        clear = partial(shutil.rmtree, folder / "store", ignore_errors=True)
        times = timing.take_turns(build, bare, turns=3, before=clear)
        name = f"Building {len(inputs):,} images through {name} model"
        timing.compare(name, *times, "`predict_on_batch` loop", "reading and layout included")
