"""Made-up tables with all that real ones have."""

import numpy as np
import pandas as pd

NUMBERS = ["age", "pay", "opened", "waited", "constant"]
CATEGORIES = ["city", "member"]


def customers(rows, seed=0, gaps=0.15):
    """Small whole numbers, so that ties abound; and missing values in most columns."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": random.integers(18, 28, rows).astype(float),
            "pay": random.normal(3000, 900, rows).round(2),
            "opened": pd.Timestamp("2024-02-20")
            + pd.to_timedelta(random.integers(0, 30, rows), "D"),
            "waited": pd.to_timedelta(random.integers(0, 40, rows) * 2, "h"),
            "constant": 7.0,
            "city": random.choice(["Oslo", "Lima", "Pune", "12", "São Paulo"], rows),
            "member": random.choice([True, False], rows).astype(object),
        }
    )
    predicted = np.where(table.age + random.normal(0, 2, rows) > 23, "stays", "leaves")
    for name in ("age", "opened", "constant", "city", "member"):
        table[name] = table[name].mask(random.random(rows) < gaps)
    return table.assign(predicted=predicted)
