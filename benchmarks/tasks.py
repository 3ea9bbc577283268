"""Each thing that people do with a table, through each interface, from files to files.

The cases are Adult's, drawn again and shaken to the size that is wanted; see `sentences.py`.
"""

import shutil
import subprocess
import sys
from functools import partial

import joblib
import numpy as np

import kleor_dist as kd
from benchmarks import timing
from benchmarks.sentences import pipeline_for, public_tables
from kleor_dist.jobs.clusters import connect


def _save(folder, rows):
    _, cases, labels, queries = next(public_tables())
    joblib.dump(model := pipeline_for(cases, labels), folder / "model.joblib")
    random = np.random.default_rng(0)
    for name, table, count in [
        ("cases", cases.assign(label=labels), rows),
        ("queries", queries, rows // 20),
    ]:
        table = table.sample(count, replace=True, random_state=0)
        table["fnlwgt"] += random.integers(5000, size=count)
        table.assign(id=[f"{name}-{n}" for n in range(count)]).to_csv(
            folder / f"{name}.csv", index=False
        )
    return model


def _in_python(folder, model, client):
    """In the order of `_COMMANDS`."""
    store, queries, answers = folder / "store", folder / "queries.csv", folder / "answers.parquet"
    opened = partial(kd.open_index, store, client=client)
    checked, limits = (
        partial(opened, classifier=model),
        {"same": ["sex"], "within": {"age": (0, 5)}},
    )
    return [
        lambda: kd.build_index(folder / "cases.csv", store, classifier=model, client=client),
        lambda: checked().explain(queries, check=False).to_frame().to_parquet(answers),
        lambda: checked().explain(queries, check=False, **limits).to_frame().to_parquet(answers),
        lambda: checked().explain(queries).to_frame().to_parquet(answers),
        lambda: checked().explain(folder / "few.csv").save_report(folder / "report.html"),
        lambda: opened().audit("label").save(folder / "audit"),
        lambda: opened().audit(queries=queries).save(folder / "leaks"),
    ]


_EXPLAIN = "explain store queries.csv --classifier model.joblib --out answers.parquet"
_COMMANDS = {
    "Build, with a classifier": "index cases.csv store --classifier model.joblib",
    "Explain": f"{_EXPLAIN} --no-check",
    "Explain under two constraints": f"{_EXPLAIN} --no-check --same sex --within age=0:5",
    "Explain, with checked sentences": _EXPLAIN,
    "A report of 200 queries": "report store few.csv --classifier model.joblib --out report.html",
    "Audit by label": "audit store --by label --out audit",
    "Audit of the queries": "audit store --queries queries.csv --out leaks",
}


def tasks(folder, *sizes):
    print()
    timing.print_header("Seconds", "Cases", "Python", "Python, on two workers", "Command line")
    with connect(workers=2) as client:
        for rows in sizes or (50_000, 500_000):
            model = _save(folder, rows)
            lines = (folder / "queries.csv").read_text().splitlines(keepends=True)
            (folder / "few.csv").write_text("".join(lines[:201]))
            calls = (_in_python(folder, model, each) for each in (None, client))
            for (name, command), *actions in zip(_COMMANDS.items(), *calls, strict=True):
                words = [sys.executable, "-m", "kleor_dist", *command.split()]
                actions.append(
                    partial(subprocess.run, words, cwd=folder, check=True, capture_output=True)
                )
                clear = partial(shutil.rmtree, folder / "store", ignore_errors=True)
                options = {"before": clear} if command.startswith("index") else {}
                times = timing.take_turns(*actions, turns=1, warm=rows < 100_000, **options)
                timing.print_row(name, f"{rows:,}", *(f"{each:.3g}" for each in times))
