"""No split of a table, and no choice of format, changes what it means."""

import json
import tempfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import kleor_dist as kd
from kleor_dist.jobs.batch import explain_files
from tests.schema.tables import customers

ROWS, QUERIES = 48, 12
CLASSES = [
    ["stays", "leaves"],
    [0, 1, 2],
    [0, 0.5, 1, 2],
    [1.0, 1.5, 2.0],
    [0.0, 0.25, 0.75, 1.0],
    [True, False],
    ["3", "4", "other"],
]
ACCOUNT = (
    "columns",
    "categories",
    "dates_and_times",
    "missing_values",
    "classes",
    "left_out",
)


@st.composite
def tables(draw):
    """Sorted by a column, so that a piece often shows only some of what that column holds."""
    random = np.random.default_rng(seed := draw(st.integers(0, 999)))
    count, classes = ROWS + QUERIES, draw(st.sampled_from(CLASSES))
    table = customers(count, seed, gaps=draw(st.sampled_from([0, 0.3]))).assign(
        predicted=random.choice(classes, count),
        id=random.permutation(
            [*map(str, range(count - 5)), *draw(st.sampled_from(["abcde", "56789"]))]
        ),
        label=random.choice([0, 1, 2, -1, np.nan], count),
        ticket=random.choice(["3734", "3101", "113803", "PC 175", "A/5 211"], count),
        home=random.choice(["rent", "rent", "RENT", "own"], count),
        rare=np.where(random.random(count) < 0.1, random.integers(0, 5, count), np.nan),
        email=[f"user{number}@example.org" for number in range(count)],
        account=[f"K-{number}" for number in range(count)],
        region=random.choice(["north", "7", None], count),
    )
    table.loc[: len(classes) - 1, "predicted"] = classes
    table["id"] = [key if key.isalpha() else int(key) for key in table["id"]]
    by = draw(st.sampled_from(["predicted", "ticket", "rare", "city", "label", "home", "region"]))
    return (
        part.sort_values(by, kind="stable", ignore_index=True)
        for part in (table[:ROWS], table[ROWS:])
    )


def cuts(draw, count):
    return [
        slice(*ends)
        for ends in pairwise(
            [0, *sorted(draw(st.sets(st.integers(1, count - 1), max_size=4))), count]
        )
    ]


def save(draw, table, folder):
    folder.mkdir()
    for number, rows in enumerate(cuts(draw, len(table))):
        piece, path = (
            table[rows],
            folder / f"{number}.{draw(st.sampled_from(['csv', 'tsv', 'parquet', 'jsonl']))}",
        )
        if path.suffix == ".parquet":
            mixed = len(set(map(type, piece["id"]))) > 1
            piece.astype({"id": str} if mixed else {}).infer_objects().to_parquet(path, index=False)
        elif path.suffix == ".jsonl":
            records = piece.astype(object).where(piece.notna(), None).to_dict("records")
            path.write_text("".join(json.dumps(each, default=str) + "\n" for each in records))
        elif path.suffix == ".tsv":
            piece.to_csv(path, index=False, sep="\t")
        else:
            piece.to_csv(
                path, index=False, **draw(st.sampled_from([{}, {"sep": ";", "decimal": ","}]))
            )
    return folder


def as_text(frame):
    return (
        frame.drop(columns=["query", "query_id", "version"])
        .astype(object)
        .map(str)
        .to_numpy()
        .tolist()
    )


@settings(max_examples=40)
@given(tables=tables(), data=st.data())
def test_no_split_and_no_format_changes_an_answer(tables, data):
    (cases, queries), draw = tables, data.draw
    options = {"targets": "predicted", "metadata": ["region"]}
    asked = {"k": 3, "method": draw(st.sampled_from(["global-sim", "attr-sim"]))}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole = kd.build_index(cases, folder / "whole", **options)
        expected = as_text(whole.explain(queries, **asked).to_frame())

        # File by file, as a source grows.
        source, shard_rows = (
            save(draw, cases, folder / "cases"),
            draw(st.sampled_from([None, 1, 7])),
        )
        last = max(source.iterdir())
        if last.stem != "0" and len(list(source.iterdir())) > 2:
            last.rename(aside := folder / last.name)
            with suppress(kd.KleorError):  # So few rows may be refused, as the whole is not.
                kd.build_index(source, folder / "split", shard_rows=shard_rows, **options)
            aside.rename(last)
        split = kd.build_index(source, folder / "split", shard_rows=shard_rows, **options)

        assert {key: split.info()[key] for key in ACCOUNT} == {
            key: whole.info()[key] for key in ACCOUNT
        }
        batches = [split.explain(queries[rows], **asked).to_frame() for rows in cuts(draw, QUERIES)]
        assert [line for batch in batches for line in as_text(batch)] == expected
        files = save(draw, queries, folder / "queries")
        assert as_text(split.explain(files, **asked).to_frame()) == expected
        explain_files(split, [files], folder / "out.parquet", **asked)
        assert (
            pd.read_parquet(folder / "out.parquet")["sentence"].tolist()
            == whole.explain(queries, **asked).to_frame()["sentence"].tolist()
        )
