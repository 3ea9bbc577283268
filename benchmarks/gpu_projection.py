"""Photographs through ResNet-50 on one card, beside the model alone and decoding alone."""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import kleor_dist as kd
from benchmarks import timing
from benchmarks.photographs import SIZE, save_photographs
from kleor_dist.execution import host
from kleor_dist.execution.devices import choose_device
from kleor_dist.execution.pools import model_pool
from kleor_dist.images.pictures import Picture
from kleor_dist.models.feeds import batch_rows
from kleor_dist.models.keras.runtime import import_keras, predictor, start_backend


def measure(folder, count, device):
    keras, device = import_keras(), start_backend(device)
    source = save_photographs(folder / "photographs", count, distinct=200)
    (model := keras.applications.ResNet50(weights=None)).save(folder / "model.keras")
    projection = kd.LatentSpaceProjection(folder / "model.keras", "penultimate")
    options = {"projection": projection, "preprocess": "none", "device": device}
    predict, rows = predictor(model), batch_rows(3 * SIZE[0] * SIZE[1], device)
    batch, paths = np.zeros((rows, *SIZE, 3), np.float32), sorted(source.glob("*/*"))

    def decode(path):
        Picture(path.read_bytes(), "", (*SIZE, 3), "bilinear").pixels()

    steps = {
        "**the whole build**": partial(kd.build_index, source, folder / "store", **options),
        f"the model alone, on {device}": lambda: [predict([batch]) for _ in range(count // rows)],
        f"decoding alone, on {host.cores()} cores": lambda: list(model_pool().map(decode, paths)),
    }
    clear = partial(shutil.rmtree, folder / "store", ignore_errors=True)
    for name, step in steps.items():
        (seconds,) = timing.take_turns(step, turns=1, before=clear)
        timing.print_row("Photographs", f"{name}, a second", f"{count / seconds:,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=8192)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    choose_device(options.device)  # Says at once if there is no card.
    timing.print_header("Cases", "Measure", "Value")
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), options.images, options.device)
