"""Case bases that are meant to break a pruned search."""

import tempfile

import numpy as np
import pytest
from hypothesis import strategies as st

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.kernels.cpu import full_codes
from tests.data import Data, embeddings

METHODS = ["global-sim", "sim-miss", "attr-sim", "counterfactual", "similar"]
DISTANCES = ["euclidean", "cosine", "manhattan", "chebyshev", 1.5, 3, 7.25]


@st.composite
def case_bases(draw, rows=(3, 60, 700, 3000), queries=8, dtypes=(np.float32, np.float64)):
    seed = draw(st.integers(0, 2**16))
    random = np.random.default_rng(seed)
    count, width = draw(st.sampled_from(rows)), draw(st.sampled_from([1, 2, 15, 16, 17, 40, 130]))
    data = embeddings(count, width, draw(st.sampled_from([2, 3, 40, 400])), queries, seed)
    points = np.concatenate([data.cases, data.queries]).astype(np.float64)
    kind = draw(st.sampled_from(["embeddings", "noise", "lattice", "clusters", "outliers"]))
    if kind == "noise":
        points = random.standard_normal(points.shape)
    elif kind == "lattice":  # Full of exact ties, and of zero vectors.
        points = np.round(points)
    elif kind == "clusters":  # Far tighter than the distance between them.
        points = np.round(points[random.integers(5, size=len(points))] * 100) + points * 1e-4
    elif kind == "outliers":
        points[random.integers(len(points), size=12)] *= 10.0 ** random.integers(-9, 13, (12, 1))

    dtype = draw(st.sampled_from(dtypes))
    extreme = 1e20 if dtype is np.float32 else 1e120
    scale = draw(st.sampled_from([1, 1, 1e-3, 1e4, extreme, 1 / extreme]))
    points = ((points + draw(st.sampled_from([0, 0, 100, 1e6]))) * scale).astype(dtype)

    # Copies, and copies one unit in the last place away, among the cases and the queries.
    copies = random.integers(len(points), size=draw(st.sampled_from([0, 5, count // 2])))
    points[copies] = points[random.integers(len(points), size=len(copies)) // 8]
    nudged = points[copies[::2], 0]
    points[copies[::2], 0] = np.where(nudged == 0, 0, np.nextafter(nudged, np.inf))
    return Data(points[:count], data.classes, points[count:], data.targets)


@st.composite
def options(draw, data, method):
    chosen = {"k": draw(st.sampled_from([1, 2, 5, 70])), "method": method}
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    if draw(st.booleans()):
        chosen["exclude"] = random.integers(-1, min(len(data.cases), 20), len(data.queries))
    if method != "similar" and draw(st.booleans()):
        chosen["against"] = (data.targets == 0).astype(int)
    return chosen


def check_every_method(data, distance, draw, **where):
    shard_rows = draw(st.sampled_from([None, 1 + len(data.cases) // 3]))
    with tempfile.TemporaryDirectory() as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack, "PARTITION_BYTES", draw(st.sampled_from([2**18, 2**28])))
        patch.setattr(full_codes, "PROBES_WORTH_CODING", draw(st.sampled_from([0, 128])))
        index = kd.build_index(
            data.cases,
            store,
            targets=data.classes,
            distance=distance,
            shard_rows=shard_rows,
            **where,
        )
        for method in METHODS:
            data.check(index, distance, **draw(options(data, method)))
