"""Searching under constraints, beside the same search without them, and beside FAISS."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

import kleor_dist as kd
from benchmarks import timing, workloads
from benchmarks.peers import Faiss
from tests.oracle import assert_same, brute_force

SHARES = 0.001, 0.004, 0.02, 0.1, 1
K, QUERIES, CHECKED = 5, 2000, 2


def _metadata(rows, seed):
    """Unrelated to the features, so that no cell can be ruled out by it."""
    draw = np.random.default_rng(seed).random(rows)
    groups = {f"of_{round(1 / share)}": (draw / share).astype(int) for share in SHARES}
    return pd.DataFrame({"draw": draw, **groups})


def _lines():
    """Each one's name and options, and the cases that it lets a query take."""
    for share in SHARES:
        group = f"of_{round(1 / share)}"
        yield "where", share, {"where": {"draw": (None, share)}}
        yield "same", share, {"same": [group]}
        yield "within", share, {"within": {"draw": share / 2 if share < 1 else 1}}


def _permitted(cases, queries, same=(), within=None, where=None):
    draws, own = cases["draw"].to_numpy(), queries["draw"].to_numpy()[:, None]
    if same:
        return cases[same[0]].to_numpy() == queries[same].to_numpy()
    return np.abs(draws - own) <= within["draw"] if within else draws + 0 * own <= where["draw"][1]


def _beside_free(name, explain, check=None):
    for option, share, options in _lines():
        ours, free = timing.take_turns(partial(explain, **options), explain, turns=3)
        timing.compare(f"{name}, {option} keeps {100 * share:g}%", ours, free, "no constraint")
        if check and share in (SHARES[0], SHARES[3]):
            check(explain(**options), options)


def constrained_latent(folder, rows=1_000_000):
    cases, classes, queries, targets = workloads.load("latent")
    cases, classes = np.array(cases[:rows]), np.array(classes[:rows])
    queries, targets = np.array(queries[:QUERIES]), np.array(targets[:QUERIES])
    metadata, own = _metadata(rows, 0), _metadata(QUERIES, 1)
    vectors = pa.FixedSizeListArray.from_arrays(cases.ravel(), cases.shape[1])
    table = pa.Table.from_pandas(metadata).append_column("embedding", vectors)
    index = kd.build_index(table, folder / "store", targets=classes, metadata=list(metadata))
    explain = partial(index.explain, queries, targets, k=K, metadata=own)

    def check(result, options):
        flags, some = _permitted(metadata, own[:CHECKED], **options), slice(CHECKED)
        expected = brute_force(cases, classes, queries[some], targets[some], K, permitted=flags)
        assert_same(result, expected, some)

    first = timing.seconds(partial(explain, within={"draw": 0.01}))
    timing.report("latent, the first call with a new column", first)
    _beside_free("latent", explain, check)

    whole = Faiss(cases, classes)
    for share in (0.001, 0.1):
        selected = partial(
            whole.selecting(metadata["draw"].to_numpy() <= share).explain, queries, targets, K
        )
        times = timing.take_turns(
            partial(explain, where={"draw": (None, share)}), selected, turns=1
        )
        timing.compare(f"latent, where keeps {100 * share:g}%", *times, "FAISS with a selector")
        group = f"of_{round(1 / share)}"
        members, asking = metadata.groupby(group).indices, own.groupby(group).indices
        peers = {key: Faiss(cases[members[key]], classes[members[key]]) for key in asking}

        def by_group(peers=peers, asking=asking):
            return [peers[key].explain(queries[at], targets[at], K) for key, at in asking.items()]

        times = timing.take_turns(partial(explain, same=[group]), by_group, turns=1)
        timing.compare(f"latent, same keeps {100 * share:g}%", *times, "FAISS for each group")


def constrained_table(folder, rows=1_000_000):
    cases, classes, queries, targets = workloads.load("latent")
    widest = np.argsort(cases[:10_000].var(axis=0))[-12:]

    def table(points, seed):
        frame = pd.DataFrame(points[:, widest].astype(float).round(2)).add_prefix("x")
        return frame.join(_metadata(len(frame), seed))

    options = {"targets": classes[:rows] < 5, "metadata": list(_metadata(0, 0))}
    index = kd.build_index(table(cases[:rows], 0), folder / "store", **options)
    asked = table(queries[:QUERIES], 1), targets[:QUERIES] < 5
    _beside_free("table", partial(index.explain, *asked, k=K))
