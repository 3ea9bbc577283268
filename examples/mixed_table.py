"""From a CSV file of numbers and categories to explanations in words. The data are made up.

python examples/mixed_table.py [FOLDER] [--cases N]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import kleor_dist as kd


def applicants(count, seed):
    """With a `decision` column, as a model would have added it."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "applicant": [f"{seed}{number:05d}" for number in range(count)],
            "income": 500 * random.integers(30, 240, count),
            "debt ratio": random.beta(2, 4, count).round(2),
            "years employed": random.integers(0, 12, count),
            "housing": random.choice(["rents", "owns", "with family"], count),
            "purpose": random.choice(["car", "education", "renovation"], count),
        }
    )
    score = table["income"] / 30_000 - 6 * table["debt ratio"] + table["years employed"] / 8
    score += table["housing"] == "owns"
    return table.assign(decision=np.where(score > 1, "approved", "declined"))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, nargs="?", default="table-example")
parser.add_argument("--cases", type=int, default=5000)
arguments = parser.parse_args()
folder = arguments.folder

# What you would have already.
folder.mkdir(parents=True, exist_ok=True)
applicants(arguments.cases, seed=0).to_csv(folder / "past.csv", index=False)
applicants(40, seed=1).to_csv(folder / "new.csv", index=False)

# kleor index past.csv cases.zarr --target decision --id applicant
index = kd.build_index(
    folder / "past.csv", folder / "cases.zarr", targets="decision", ids="applicant"
)

# kleor report cases.zarr new.csv
result = index.explain(folder / "new.csv")
result.save_report(folder / "report.html")
print(*result.sentences()[:3], sep="\n\n")

# kleor audit cases.zarr --out .
index.audit().save(folder)
print(f"\nOpen report.html and audit.html in {folder}.")
