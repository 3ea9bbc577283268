"""Checked sentences on three public tables, beside NICE, and constraints beside DiCE.

The tables go in `tables/` of the cache: UCI's `adult.data` (Becker and Kohavi) and `german.csv`
(Hofmann), which have no header, and FICO's `heloc_dataset_v1.csv`.
"""

from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial
from io import StringIO

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import kleor_dist as kd
from benchmarks import timing, workloads

QUERIES = 100
ADULT = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours country label"
)


def public_tables():
    """Each one's name, its cases with their labels, and its queries."""
    folder = workloads.CACHE / "tables"
    german = pd.read_csv(folder / "german.csv", header=None).add_prefix("x")
    heloc = pd.read_csv(folder / "heloc_dataset_v1.csv")
    for name, table in {
        "Adult": pd.read_csv(folder / "adult.data", names=ADULT.split(), skipinitialspace=True),
        "German credit": german.rename(columns={"x20": "label"}),
        "HELOC": heloc.rename(columns={"RiskPerformance": "label"}),
    }.items():
        table = table.sample(frac=1, random_state=0).reset_index(drop=True)
        labels, held_out = pd.factorize(table.pop("label"), sort=True)[0], len(table) // 5
        yield name, table[held_out:], labels[held_out:], table[:held_out]


def _words(table):
    return [name for name in table if table[name].dtype.kind == "O"]


def pipeline_for(cases, labels):
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = make_column_transformer((encoder, _words(cases)), remainder="passthrough")
    return make_pipeline(columns, HistGradientBoostingClassifier(random_state=0)).fit(cases, labels)


def _changed(queries, changes):
    changed = queries.copy()
    for change in changes.itertuples():
        changed.loc[change.query, change.column] = change.new_value
    return changed.loc[changes["query"].unique()]


def checked_sentences(folder):
    """NICE takes arrays, so both get the categories as codes, and the same model."""
    from nice import NICE

    for name, raw_cases, labels, raw_queries in public_tables():
        pipeline, words = pipeline_for(raw_cases, labels), _words(raw_cases)
        model, names = pipeline[-1], [*words, *raw_cases.columns.drop(words)]
        cases, queries = (
            pd.DataFrame(pipeline[0].transform(each).astype(float), columns=names)
            for each in (raw_cases, raw_queries[:QUERIES])
        )
        index = kd.build_index(cases, folder / name, classifier=model, categorical=words)
        kinds = {"cat_feat": [*range(len(words))], "num_feat": [*range(len(words), len(names))]}
        peer = NICE(model.predict_proba, cases.to_numpy(copy=True), y_train=labels, **kinds)

        def ours(index=index, queries=queries):
            return index.explain(queries).changes()

        def theirs(peer=peer, rows=queries.to_numpy(copy=True)):  # noqa: B008
            return np.vstack([peer.explain(row[None]) for row in rows])

        flips = ours().query("kind == 'if'")
        before, after = (model.predict(e.to_numpy()) for e in (queries, _changed(queries, flips)))
        assert (before != after).all()
        counts = len(flips) / QUERIES, (theirs() != queries.to_numpy()).sum() / QUERIES
        note = "{:.2f} and {:.2f} changes".format(*counts)
        timing.compare(f"{name}, {QUERIES} queries", *timing.take_turns(ours, theirs), "NICE", note)

        index = kd.build_index(raw_cases, folder / f"{name} raw", classifier=pipeline)
        (seconds,) = timing.take_turns(
            lambda i=index, q=raw_queries: i.explain(q).to_frame(), turns=3
        )
        rate = f"{len(raw_queries) / seconds:,.0f} a second"
        timing.report(
            f"{name}, {len(raw_queries):,} queries, a pipeline, to a frame", seconds, rate
        )


def semi_factual_measures(folder):
    """Aryal and Keane's, as means: of the real case, and of the checked "even if"."""
    print()
    timing.print_header(
        "Table", "Method", "Found", "To the query", "To the data", "Features changed"
    )
    for name, cases, labels, queries in public_tables():
        index = kd.build_index(cases, folder / name, classifier=pipeline_for(cases, labels))
        queries, nearest = queries[:200], partial(index.explain, method="similar")
        ranges = {c: np.ptp(cases[c]) for c in cases.columns.drop(_words(cases))}
        for method in ("sim-miss", "global-sim", "attr-sim"):
            result = index.explain(queries, method=method)
            found, rows = result.found[:, 0], result.rows[result.found[:, 0], 0]
            real = cases.iloc[rows].set_axis(queries.index[found])
            said = _changed(queries, result.changes().query("kind == 'even_if'"))
            measures = []
            for each, exclude in ((real, rows), (said, None)):
                own = queries.loc[each.index]
                gaps = (each != own).assign(
                    **{c: (each[c] - own[c]) / r for c, r in ranges.items()}
                )
                to_query = np.linalg.norm(gaps.to_numpy(float), axis=1).mean()
                to_data = nearest(each, exclude=exclude).distances.mean()
                share, changed = len(each) / len(queries), (each != own).sum(axis=1).mean()
                measures.append(
                    (f"{share:.0%}", f"{to_query:.2f}", f"{to_data:.2f}", f"{changed:.1f}")
                )
            timing.print_row(name, method, *map("; ".join, zip(*measures, strict=True)))


def dice(folder, count=20):
    """On Adult: the same sex and race, and an age from 0 to 5 years more."""
    import dice_ml
    from raiutils.exceptions import UserConfigValidationException as Nothing

    name, cases, labels, queries = next(public_tables())
    pipeline, queries = pipeline_for(cases, labels), queries[:count]
    index = kd.build_index(cases, folder / name, classifier=pipeline)
    numbers = list(cases.columns.drop(_words(cases)))
    frame = cases.astype(dict.fromkeys(_words(cases), object)).assign(label=labels)
    data = dice_ml.Data(dataframe=frame, continuous_features=numbers, outcome_name="label")
    peer = dice_ml.Dice(data, dice_ml.Model(pipeline, backend="sklearn"), method="kdtree")

    def ours():
        options = {"same": ["sex", "race"], "within": {"age": (0, 5)}}
        return (index.explain(queries, method="counterfactual", **options).nun_rows >= 0).sum()

    def theirs():
        found = 0
        for row, age in enumerate(queries["age"]):
            # It raises when it finds nothing.
            with redirect_stdout(StringIO()), redirect_stderr(StringIO()), suppress(Nothing):
                answer = peer.generate_counterfactuals(
                    queries[row : row + 1].astype(frame.dtypes.drop("label")),
                    total_CFs=1,
                    features_to_vary=list(cases.columns.drop(["sex", "race"])),
                    permitted_range={"age": [age, age + 5]},
                )
                found += len(answer.cf_examples_list[0].final_cfs_df) > 0
        return found

    note = f"{ours()} and {theirs()} find a case"
    times = timing.take_turns(ours, theirs, turns=1, warm=False)
    timing.compare(f"Adult, {count} queries under three constraints", *times, "DiCE's kdtree", note)
