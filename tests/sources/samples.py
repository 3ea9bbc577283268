"""Made-up tables and images, and what the oracle should be given for them."""

import io

import numpy as np
import pandas as pd
from PIL import Image

from tests.oracle import Table, assert_same, brute_force

DAY = 86_400e6
NUMBERS, CATEGORIES = ["glucose", "income", "floor"], ["city", "smoker"]
ROLES = {"targets": "predicted", "labels": "truth", "ids": "patient"}


def patients(rows=120, seed=0):
    """Text between numbers, one huge column, a constant one, and ids with leading zeros."""
    random = np.random.default_rng(seed)
    glucose = random.integers(70, 200, rows)
    names = np.array(["healthy", "diabetic"])
    return pd.DataFrame(
        {
            "patient": [f"{number:03d}" for number in range(rows)],
            "city": random.choice([f"town {letter}" for letter in "abcdefghijk"], rows),
            "glucose": glucose,
            "smoker": random.random(rows) < 0.4,
            "income": random.uniform(1e4, 1e6, rows).round(2),
            "floor": 3,
            "predicted": names[(glucose > 135).astype(int)],
            "truth": names[(glucose + random.normal(0, 15, rows) > 135).astype(int)],
        }
    )


def encoded(frame, cases, numbers=NUMBERS, categories=CATEGORIES):
    """Raw numbers, with dates in microseconds; and then a code for each category."""

    def floats(column):
        if column.dtype.kind in "mM":
            origin = pd.Timestamp(0) if column.dtype.kind == "M" else pd.Timedelta(0)
            column = (column - origin) / pd.Timedelta(microseconds=1)
        return column.to_numpy(float, na_value=np.nan)

    def codes(name):
        found = pd.Index(cases[name].dropna().unique()).get_indexer(frame[name])
        return np.where(frame[name].isna(), np.nan, found)

    return np.column_stack([*(floats(frame[name]) for name in numbers), *map(codes, categories)])


def table_of(cases, scale=True, weights=None, numbers=NUMBERS, categories=CATEGORIES):
    raw, names = pd.DataFrame(encoded(cases, cases, numbers, categories)), [*numbers, *categories]
    lows, ranges = raw.min().to_numpy(), (raw.max() - raw.min()).replace(0, np.inf).to_numpy()
    if not scale:
        lows, ranges = (
            0 * lows,
            np.array([DAY if cases[n].dtype.kind in "mM" else 1.0 for n in names]),
        )
    given = np.array([(weights or {}).get(name, 1.0) for name in names])
    return Table(lows, ranges, given, np.isin(names, categories))


def expected_for(
    cases, queries, scale=True, weights=None, columns=(NUMBERS, CATEGORIES), **options
):
    sides = encoded(cases, cases, *columns), cases["predicted"].to_numpy(str)
    asked = encoded(queries, cases, *columns), queries["predicted"].to_numpy(str)
    return brute_force(*sides, *asked, table=table_of(cases, scale, weights, *columns), **options)


def check_table(index, cases, scale=True):
    queries = patients(15, seed=1)
    result = index.explain(queries, k=3)
    assert_same(result, expected_for(cases, queries, scale, k=3))
    return result


def pictures(count=12, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 8, 10, 3), np.uint8)


def png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "png")
    return content.getvalue()


def save_pictures(folder, images):
    """The first half as cats, and the rest as dogs. Returns their names, which are in order."""
    kinds = np.repeat(["cat", "dog"], -(-len(images) // 2))
    names = [f"{kinds[number]}/{number:03d}.png" for number in range(len(images))]
    for name, pixels in zip(names, images, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png(pixels))
    return names


def row_means(images):
    return images.mean(axis=2).reshape(len(images), -1)
