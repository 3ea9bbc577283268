import multiprocessing
import os
import shutil
import signal
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import kleor_dist as kd
from kleor_dist.errors import InvalidInput
from kleor_dist.jobs import batch
from kleor_dist.jobs.batch import explain_files
from tests.data import embeddings, save_shards
from tests.jobs.results import assert_results, read_results, save_queries
from tests.oracle import brute_force


@pytest.fixture
def index(data, store):
    return kd.build_index(data.cases, store, targets=data.classes)


@pytest.fixture
def queries(data, tmp_path):
    """Four files of five queries."""
    return save_queries(tmp_path / "queries", data, 4)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results" / "out.parquet"


@pytest.fixture
def interrupted(index, queries, out):
    """A run that failed on the last of the files, which has since been mended."""
    last = queries / "q3.npz"
    sound = last.read_bytes()
    np.savez(last, inputs=np.full((5, 24), np.nan), targets=np.zeros(5))
    with pytest.raises(InvalidInput, match=r"q3\.npz, rows 0, 1"):
        explain_files(index, [queries], out)
    last.write_bytes(sound)


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".jsonl"])
def test_the_commands_take_files_to_a_table(kleor, data, store, queries, out, tmp_path, suffix):
    out = out.with_suffix(suffix)
    kleor("index", save_shards(tmp_path / "cases", data, 3), store)
    printed = kleor("explain", store, queries, "--out", out, "-k", 3)

    table = assert_results(out, data, k=3)
    unanswered = table["row"].isna().sum()
    assert unanswered > 0
    assert f"{unanswered} have no semi-factual" in printed
    assert table["nun_id"].str.fullmatch(r"part-00\d\.npz:\d+").all()
    assert list(out.parent.iterdir()) == [out]


def test_targets_may_come_from_one_file(index, data, queries, out, tmp_path):
    data = data._replace(targets=(data.targets + 1) % 3)
    np.save(tmp_path / "targets.npy", data.targets)
    explain_files(index, [queries], out, target=str(tmp_path / "targets.npy"))
    assert_results(out, data)


def die_on_third_batch(store, queries, out):
    answer, calls = kd.Index.answer, iter(range(3, 0, -1))

    def explain_or_die(*arguments, **options):
        if next(calls) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return answer(*arguments, **options)

    kd.Index.answer = explain_or_die
    explain_files(kd.open_index(store), [queries], out)


def test_a_killed_run_resumes(index, data, store, queries, out):
    run = multiprocessing.get_context("spawn").Process(
        target=die_on_third_batch, args=(store, queries, out)
    )
    run.start()
    run.join()
    assert run.exitcode == -signal.SIGKILL
    assert not out.exists()

    assert explain_files(index, [queries], out).resumed == 10
    assert_results(out, data)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.usefixtures("interrupted")
class TestResuming:
    def test_finished_batches_are_kept(self, index, data, queries, out):
        assert not out.exists()
        assert explain_files(index, [queries], out).resumed == 15
        assert_results(out, data)

    @pytest.mark.parametrize("options", [{"k": 2}, {"method": "sim-miss"}])
    def test_not_with_other_options(self, index, data, queries, out, options):
        assert explain_files(index, [queries], out, **options).resumed == 0
        assert_results(out, data, **options)
        assert list(out.parent.iterdir()) == [out]

    @pytest.mark.parametrize("same_number", [False, True])
    def test_not_with_another_version(self, data, store, queries, out, same_number):
        if same_number:
            shutil.rmtree(store)
        data = data._replace(cases=data.cases[::-1], classes=data.classes[::-1])
        index = kd.build_index(data.cases, store, targets=data.classes)
        assert explain_files(index, [queries], out).resumed == 0
        assert set(assert_results(out, data)["version"]) == {1 if same_number else 2}

    @pytest.mark.parametrize("column", ["queries", "targets"])
    def test_not_where_a_file_has_changed(self, index, data, queries, out, column):
        getattr(data, column)[7] = 1 - getattr(data, column)[7]
        save_queries(queries, data, 4)
        assert explain_files(index, [queries], out).resumed == 10
        assert_results(out, data)

    def test_a_damaged_piece_is_made_again(self, index, data, queries, out):
        folder = next(out.parent.iterdir())
        distance = index.explain(data.queries, data.targets).nun_distances[2].tobytes()
        piece = next(each for each in folder.iterdir() if distance in each.read_bytes())
        content = piece.read_bytes()
        piece.write_bytes(content.replace(distance, bytes([distance[0] ^ 1]) + distance[1:]))
        assert explain_files(index, [queries], out).resumed == 10
        assert_results(out, data)


def save_with_ids(folder, data, *columns):
    folder.mkdir()
    for number, ids in enumerate(columns):
        named = {} if ids is None else {"ids": ids}
        np.savez(folder / f"{number}.npz", inputs=data.queries[:1], targets=[0], **named)
    return [folder]


@pytest.mark.parametrize("ids", [([7], None), (None, [7]), ([2**60 + 1], [0.5])])
def test_a_refused_run_leaves_the_last_output(index, data, out, tmp_path, ids):
    out.parent.mkdir()
    out.write_text("yesterday's")
    with pytest.raises(InvalidInput, match="ids"):
        explain_files(index, save_with_ids(tmp_path / "q", data, *ids), out)
    assert out.read_text() == "yesterday's"


def test_ids_widen(index, data, out, tmp_path):
    explain_files(index, save_with_ids(tmp_path / "q", data, np.int8([7]), [2**40]), out)
    assert read_results(out)["query_id"].tolist() == [7, 2**40]


def test_a_spreadsheet_runs_no_id(index, data, out, tmp_path):
    out = out.with_suffix(".csv")
    explain_files(index, save_with_ids(tmp_path / "q", data, ["=1+1"], ["a-b"]), out)
    assert read_results(out)["query_id"].tolist() == ["'=1+1", "a-b"]


def test_an_unknown_format_is_refused_before_any_work(index, queries, out):
    with pytest.raises(InvalidInput, match=r"must end in \.parquet"):
        explain_files(index, [queries], out.with_suffix(".xlsx"))
    assert not out.parent.exists()


def test_memory_does_not_grow_with_a_million_queries(store, out, tmp_path, monkeypatch):
    data = embeddings(rows=100, width=8, queries=1_000_000)
    index = kd.build_index(data.cases, store, targets=data.classes)
    index.explain(data.queries[:1], data.targets[:1])  # Loads the kernels.
    held_by_arrow, write_tables = [], batch.write_tables

    def watched(tables):
        for table in tables:
            held_by_arrow.append(pa.total_allocated_bytes())
            yield table

    monkeypatch.setattr(batch, "write_tables", lambda *a: write_tables(*a[:2], watched(a[2])))

    def peak_bytes(count):
        np.savez(tmp_path / "q.npz", inputs=data.queries[:count], targets=data.targets[:count])
        held_by_arrow.clear()
        tracemalloc.start()
        try:
            assert explain_files(index, [tmp_path / "q.npz"], out).queries == count
            return tracemalloc.get_traced_memory()[1] + max(held_by_arrow)
        finally:
            tracemalloc.stop()

    assert 1.3 * peak_bytes(200_000) > peak_bytes(1_000_000)
    sample = slice(None, None, 9973)
    expected = brute_force(data.cases, data.classes, data.queries[sample], data.targets[sample])
    table = read_results(out)
    assert (table["query"] == np.arange(1_000_000)).all()
    assert (table["row"][sample].fillna(-1) == expected.rows[:, 0]).all()
