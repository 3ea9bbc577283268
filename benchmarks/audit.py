"""The audit: how well it finds wrong labels beside cleanlab, and how long it takes."""

from contextlib import redirect_stdout
from io import StringIO

import numpy as np

import kleor_dist as kd
from benchmarks import noisy_labels, timing, workloads


def _datalab(features, labels, **options):
    from cleanlab import Datalab

    with redirect_stdout(StringIO()):
        lab = Datalab({"label": labels}, label_name="label", verbosity=0)
        lab.find_issues(features=features, **options)
    return lab


def wrong_labels(folder):
    """Average precision. The regression is cross-validated, as in cleanlab's tutorials."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import average_precision_score
    from sklearn.model_selection import cross_val_predict

    print()
    timing.print_header("Labels", "Ours", "Datalab", "Logistic regression", "Wrong", "Estimated")
    for number, (name, features, labels, truth) in enumerate(noisy_labels.sets()):
        index = kd.build_index(features, folder / str(number), targets=labels, labels=labels)
        found, wrong = index.audit("label"), labels != truth
        lab = _datalab(features, labels, issue_types={"label": {}})
        regression = LogisticRegression(max_iter=400)
        chances = cross_val_predict(regression, features, labels, method="predict_proba")
        scores = (
            found.label_scores,
            lab.get_issues("label")["label_score"].to_numpy(),
            chances[np.arange(len(labels)), labels],
        )
        precisions = (f"{average_precision_score(wrong, -each):.3f}" for each in scores)
        shares = f"{wrong.mean():.1%}", f"{len(found.suspects) / len(labels):.1%}"
        timing.print_row(name, *precisions, *shares)


def audit(folder, rows=1_000_000):
    """With 5% of the labels wrong."""
    cases, classes = (np.array(each[:rows]) for each in workloads.load("latent")[:2])
    labels = noisy_labels.planted(classes, 0.05)
    index = kd.build_index(cases, folder / "store", targets=classes, labels=labels)
    for by in ("prediction", "label"):
        seconds = timing.seconds(lambda by=by: index.audit(by).to_frame())
        timing.report(f"Audit of {rows:,} of latent by {by}, to a frame", seconds)


def beside_datalab(folder, rows=100_000):
    """Both look for wrong labels, outliers and duplicates."""
    cases, classes = (np.array(each[:rows]) for each in workloads.load("latent")[:2])
    labels, kinds = noisy_labels.planted(classes, 0.05), ("label", "outlier", "near_duplicate")

    def ours():
        kd.build_index(cases, folder / "store", targets=labels, labels=labels).audit("label")

    ours_time = timing.seconds(ours)
    theirs = timing.seconds(lambda: _datalab(cases, labels, issue_types={k: {} for k in kinds}))
    timing.compare("Build and audit by label, subset", ours_time, theirs, "cleanlab's Datalab")
