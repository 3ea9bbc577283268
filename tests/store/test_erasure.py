"""Once a case has left the source, a build and a `gc` leave no byte of it."""

import numpy as np
import pandas as pd
import pytest

import kleor_dist as kd
from kleor_dist.errors import InvalidInput
from kleor_dist.jobs.batch import explain_files
from tests.store.world import files_holding

PAY, NAME, TOWN, CLASS = 987_654.321, "Zebulon", "Quuxville", "xyzzy"
TRACES = [np.float64(PAY).tobytes(), b"987654.321"] + [
    word.encode(codec) for word in (NAME, TOWN, CLASS) for codec in ("utf-8", "utf-32-le")
]


def people(seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"p{seed}-{number}" for number in range(30)],
            "pay": random.integers(900_000, size=30).astype(float),
            "town": random.choice(["Ash", "Elm"], 30),
            "y": random.choice(["no", "yes"], 30),
        }
    )


@pytest.fixture
def source(tmp_path):
    """The very first case is the one that will leave. It has the highest pay."""
    (source := tmp_path / "source").mkdir()
    for seed in range(20):
        table = people(seed)
        if seed == 0:
            table.loc[0] = NAME, PAY, TOWN, CLASS
        table.to_csv(source / f"{seed:02d}.csv", index=False)
    return source


@pytest.mark.parametrize("leaves", ["row", "file", "everything"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "features": ["pay"],
            "metadata": ["town"],
            "projection": np.abs,
            "projection_version": "1",
        },
    ],
    ids=["table", "callable"],
)
def test_no_byte_remains(source, store, options, leaves):
    def build():
        return kd.build_index(source, store, targets="y", allow_shrink=True, **options)

    build()
    people(20).assign(pay=PAY + 1).to_csv(source / "20.csv", index=False)  # It sets a new range.
    build()
    assert len(files_holding(store, TRACES)) > 4
    if leaves == "row":
        people(0)[1:].to_csv(source / "00.csv", index=False)
    for path in {"row": [], "file": [source / "00.csv"], "everything": source.iterdir()}[leaves]:
        path.unlink()
    index = build()
    kd.gc(store, keep_days=0)
    assert files_holding(store, TRACES) == []
    assert len(index) == {"row": 629, "file": 600, "everything": 0}[leaves]
    kd.verify(store)


def test_nor_in_the_checkpoints_of_a_job_that_stopped(source, store, tmp_path):
    index = kd.build_index(source, store, targets="y")
    (queries := tmp_path / "queries").mkdir()
    (queries / "a.csv").write_text("pay,town,y\n987000,Oak,no\n")
    (queries / "b.csv").write_text("pay,town,y\nlots,Oak,no\n")
    out = tmp_path / "out" / "answers.csv"
    with pytest.raises(InvalidInput, match="lots"):
        explain_files(index, [queries], out)
    assert list(out.parent.glob(".answers.csv.partial/*"))
    assert files_holding(out.parent, TRACES) == []

    (queries / "b.csv").unlink()
    assert explain_files(index, [queries], out).resumed == 1
    assert files_holding(out.parent, TRACES) == [out]


def build_in(source, store):
    kd.build_index(source, store, targets="y")


def test_nor_in_the_draft_of_a_manifest(source, store):
    build_in(source, store)
    (store / "manifests/.draft-1").write_bytes((store / "manifests/00000001.json").read_bytes())
    (source / "00.csv").unlink()
    build_in(source, store)
    kd.gc(store, keep_days=0)
    assert files_holding(store, TRACES) == []


def test_nor_in_the_name_of_a_file_that_was_passed_over(source, store):
    (stray := source / "Zebedee.pdf").touch()
    build_in(source, store)
    assert "Zebedee.pdf" in kd.open_index(store).info()["left_out"]
    stray.unlink()
    build_in(source, store)
    assert files_holding(store, [b"Zebedee.pdf"]) == []


def test_nor_in_what_a_failed_first_build_left(source, store, monkeypatch):
    monkeypatch.setattr("kleor_dist.build.run.commit", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build_in(source, store)
    assert files_holding(store, TRACES)
    kd.gc(store, keep_days=0)
    assert files_holding(store, TRACES) == []
