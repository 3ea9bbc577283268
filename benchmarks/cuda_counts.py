"""What can be counted of the CUDA path without a card: python -m benchmarks.cuda_counts."""

import tempfile

import numpy as np
import pytest

import kleor_dist as kd
from benchmarks import timing
from benchmarks.synthetic import synthetic
from kleor_dist.build import pack
from tests.cuda import stand_in
from tests.cuda.machine_code import compile_for, instructions_a_pair
from tests.cuda.test_stand_in import use

QUERIES, K = 256, 5


def count_machine_code():
    compiled = compile_for(90)
    for width in (32, 64, 128, 256):
        name = f"Warp instructions a pair, sketches of {width}"
        timing.print_row(name, f"{instructions_a_pair(compiled, width):.2f}")
    resources = compiled.resources()
    timing.print_row("Registers of the screen", resources["screen"][0])
    timing.print_row("Bytes spilled, in all kernels", sum(each[2] for each in resources.values()))


def count_a_search(noise):
    """The kernels run on the processor."""
    cases, classes, queries, targets = synthetic(60_000, queries=QUERIES, noise=noise)
    with tempfile.TemporaryDirectory() as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack, "PARTITION_BYTES", 2**24)
        card = use(stand_in.Cupy(), patch)
        index = kd.build_index(cases, store, targets=classes, shard_rows=5000)
        index.explain(queries[:1], targets[:1])
        card.events.clear()
        card.traffic = np.zeros(2, np.int64)
        work = index.explain(queries, targets, k=K).work
        sweeps = 2 * index.info()["partitions"]
    figures = {
        "launches a sweep": card.events["launches"] / sweeps,
        "array operations a sweep": card.events["array operations"] / sweeps,
        "waits a sweep": card.events["waits"] / sweeps,
        "% of the screen's fetched bytes that it uses": 100 * card.traffic[0] / card.traffic[1],
        "survivors a query": work.estimated / QUERIES,
        "candidates a query that the host ranks": work.exact / QUERIES,
    }
    for name, value in figures.items():
        timing.print_row(f"{'Noise' if noise else 'Embeddings'}: {name}", f"{value:.4g}")


if __name__ == "__main__":
    timing.print_header("Count", "Value")
    count_machine_code()
    for noise in (False, True):
        count_a_search(noise)
