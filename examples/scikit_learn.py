"""A scikit-learn pipeline's decisions on a table, explained in the table's own units.

python examples/scikit_learn.py [FOLDER]

The data are the Wisconsin breast cancer measurements (Wolberg, Street and Mangasarian).
"""

import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kleor_dist as kd

folder = Path(sys.argv[1] if sys.argv[1:] else "scikit-learn-example")
data = load_breast_cancer(as_frame=True)
table, truth = data.data.filter(like="mean"), data.target_names[data.target]
model = make_pipeline(StandardScaler(), LogisticRegression()).fit(table[20:], truth[20:])

index = kd.build_index(table[20:], folder / "cases.zarr", classifier=model, labels=truth[20:])
result = index.explain(table[:20])
result.save_report(folder / "report.html")
print(result.sentences()[-1])
