"""Shapes that defeat a pruned search, each beside the usual shape of its size."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import kleor_dist as kd
from benchmarks import timing, workloads

K, QUERIES = 5, 2000


class Data(NamedTuple):
    cases: Any
    classes: np.ndarray
    queries: Any
    query_classes: np.ndarray
    distance: str = "euclidean"


def embeddings(rows):
    cases, classes, queries, targets = workloads.load("latent")
    return Data(
        *map(np.array, (cases[:rows], classes[:rows], queries[:QUERIES], targets[:QUERIES]))
    )


def table(rows):
    data = embeddings(rows)
    cases, queries = (
        workloads.mixed_table(*part).drop(columns="targets") for part in (data[:2], data[2:4])
    )
    return data._replace(cases=cases, queries=queries)


def with_copies(data):
    """Of one case, in every class. Half of the queries are copies too."""
    cases, queries = data.cases.copy(), data.queries.copy()
    cases[np.arange(len(cases)) % 100 > 0] = queries[::2] = data.cases[0]
    return data._replace(cases=cases, queries=queries)


def in_classes_of(size, data):
    count = len(data.cases) // size
    return data._replace(
        classes=np.arange(len(data.cases)) % count, query_classes=np.arange(QUERIES) * 7 % count
    )


def with_products(skew, data):
    """A category for every ten cases. The n-th is as common as n to the power of minus `skew`."""
    count, random = len(data.cases) // 10, np.random.default_rng(0)
    shares = np.arange(1.0, count + 1) ** -skew

    def add(frame):
        products = random.choice(count, len(frame), p=shares / shares.sum())
        return frame.assign(product=np.strings.add("p", products.astype(str)))

    return data._replace(cases=add(data.cases), queries=add(data.queries))


class Shape(NamedTuple):
    name: str
    rows: int
    usual: Callable
    harden: Callable


SHAPES = [
    Shape("99% are copies of one case", 100_000, embeddings, with_copies),
    Shape("classes of 3", 300_000, embeddings, partial(in_classes_of, 3)),
    Shape("each case its own class", 300_000, embeddings, partial(in_classes_of, 1)),
    Shape("a category for every 10 cases", 500_000, table, partial(with_products, 0)),
    Shape("such categories by Zipf's law", 500_000, table, partial(with_products, 1)),
    Shape("Manhattan on a table", 500_000, table, lambda data: data._replace(distance="manhattan")),
]


def hard_shapes(folder, part=""):
    for shape in (each for each in SHAPES if str(part) in each.name):
        for rows in (shape.rows // 10, shape.rows):
            searches, audits, usual = [], [], shape.usual(rows)
            for name, data in (("hard", shape.harden(usual)), ("usual", usual)):
                store = folder / f"{shape.name} {rows} {name}"
                index = kd.build_index(
                    data.cases, store, targets=data.classes, distance=data.distance
                )
                searches.append(partial(index.explain, data.queries, data.query_classes, k=K))
                audits.append(index.audit)
            name = f"{rows:,} cases, {shape.name}"
            timing.compare(name, *timing.take_turns(*searches), "the usual shape")
            times = timing.take_turns(*audits, turns=1, warm=False)
            timing.compare(f"{name}: the audit", *times, "the usual shape")
