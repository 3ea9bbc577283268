"""Made-up tables and images, and what the oracle should be given for them."""

import io

import numpy as np
import pandas as pd
from PIL import Image

from tests.oracle import assert_same, brute_force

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


def encoded(frame, cases, scale=True):
    numbers = frame[NUMBERS].to_numpy(float)
    if scale:
        low, high = cases[NUMBERS].min().to_numpy(float), cases[NUMBERS].max().to_numpy(float)
        numbers = (numbers - low) / np.where(high > low, high - low, np.inf)
    codes = [pd.Index(cases[name].unique()).get_indexer(frame[name]) for name in CATEGORIES]
    return np.column_stack([numbers, *codes])


def expected_for(cases, queries, scale=True, **options):
    sides = encoded(cases, cases, scale), cases["predicted"].to_numpy(str)
    asked = encoded(queries, cases, scale), queries["predicted"].to_numpy(str)
    return brute_force(*sides, *asked, categories=len(CATEGORIES), **options)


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
