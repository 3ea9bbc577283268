import json
import os
import re
import signal

import pytest

import kleor_dist as kd
from kleor_dist.cli import main
from kleor_dist.jobs import run
from tests.jobs.results import BOTH_STEPS, assert_results, write_job


@pytest.fixture
def run_job(capsys):
    """The summary and the log, once the exit code has been seen to match both."""

    def run(file, status=0):
        code = main(["run", str(file)])
        printed = capsys.readouterr()
        summary = json.loads(printed.out)
        assert code == summary["exit_code"] == status, printed.err
        assert (summary["error"] or "Finished") in printed.err
        return summary, printed.err

    return run


def test_a_job_indexes_explains_and_frees(run_job, data, tmp_path):
    file = write_job(tmp_path, data, BOTH_STEPS + "[retention]\nkeep_days = 0")
    summary, log = run_job(file)
    assert summary["status"] == "succeeded"
    assert summary["index"]["shards_projected"] == 4
    assert summary["explain"]["queries"] == 20
    assert all(re.match(r"\d{4}-\d\d-\d\dT\S+ INFO ", line) for line in log.splitlines())
    assert_results(tmp_path / "out.parquet", data, k=3)

    unchanged = run_job(file)[0]["index"]
    assert (unchanged["version"], unchanged["shards_projected"]) == (1, 0)

    (tmp_path / "cases/part-003.npz").unlink()
    summary, _ = run_job(file)
    assert (summary["explain"]["version"], summary["retention"]["versions"]) == (2, [1])
    fewer = data._replace(cases=data.cases[:1500], classes=data.classes[:1500])
    assert_results(tmp_path / "out.parquet", fewer, k=3)


def test_an_old_version_answers_on_local_workers(run_job, data, store, tmp_path):
    kd.build_index(data.cases, store, targets=data.classes)
    kd.build_index(-data.cases, store, targets=data.classes)
    text = BOTH_STEPS.replace('[index]\nsource = "cases"', "version = 1\n[cluster]\nworkers = 1")
    assert run_job(write_job(tmp_path, data, text))[0]["explain"]["version"] == 1
    assert_results(tmp_path / "out.parquet", data, k=3)


def test_a_job_takes_a_table_to_a_page(run_job, tmp_path):
    (tmp_path / "cases.csv").write_text("age,zip,noise,y\n20,1,9,a\n30,1,0,a\n,2,5,b\n35,2,1,b\n")
    (tmp_path / "queries.csv").write_text("age,zip,y\n22,1,a\n23,1,a\n")
    (tmp_path / "job.toml").write_text(
        'store = "s"\n[index]\nsource = "cases.csv"\ntargets = "y"\nfeatures = ["age", "zip"]\n'
        'categorical = ["zip"]\nscale = false\non_error = "skip"\n'
        '[explain]\nqueries = "queries.csv"\ntarget = "y"\nout = "page.html"\nsample = 1'
    )
    summary, _ = run_job(tmp_path / "job.toml")
    assert (summary["index"]["features"], summary["explain"]["queries"]) == (2, 1)
    assert "age" in (tmp_path / "page.html").read_text()


def test_a_failure_shows_what_was_done_and_frees_nothing(run_job, data, tmp_path):
    text = BOTH_STEPS.replace('"queries"', '"absent"') + "[retention]"
    summary, log = run_job(write_job(tmp_path, data, text), status=2)
    assert (summary["status"], summary["index"]["version"]) == ("failed", 1)
    assert "absent" in summary["error"]
    assert not {"explain", "retention"} & set(summary)
    assert "Traceback" not in log


def test_a_bad_job_file_has_a_summary_too(run_job, data, tmp_path):
    summary, _ = run_job(write_job(tmp_path, data, BOTH_STEPS + "kk = 1"), status=2)
    assert "unknown key `kk`" in summary["error"]
    assert not (tmp_path / "cases.zarr").exists()


def test_a_damaged_store_is_a_failure(run_job, data, store, tmp_path):
    kd.build_index(data.cases, store, targets=data.classes)
    (lost := next(store.glob("partitions/*.exact"))).unlink()
    text = BOTH_STEPS.replace('[index]\nsource = "cases"', "")
    assert lost.name in run_job(write_job(tmp_path, data, text), status=1)[0]["error"]
    assert not (tmp_path / "out.parquet").exists()


def test_a_bug_is_logged_with_its_traceback(run_job, data, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "explain_files", lambda *_, **__: 1 / 0)
    summary, log = run_job(write_job(tmp_path, data), status=1)
    assert "ZeroDivisionError" in summary["error"]
    assert "Traceback" in log


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_is_an_interruption(run_job, data, tmp_path, monkeypatch, number, status):
    monkeypatch.setattr(run, "explain_files", lambda *_, **__: os.kill(os.getpid(), number))
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    try:
        summary, _ = run_job(write_job(tmp_path, data), status)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert (summary["status"], summary["index"]["rows"]) == ("interrupted", 2000)
