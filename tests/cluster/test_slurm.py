"""Real jobs, through a real sbatch."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kleor_dist.cli import main
from kleor_dist.jobs.hpc.submission import Submission
from tests.cluster.tools import (
    ROOT,
    assert_keeps_strangers_out,
    call,
    eventually,
    listening_hosts,
    needs_slurm,
)
from tests.jobs.results import BOTH_STEPS, assert_results, write_job

pytestmark = needs_slurm

SLURM = '[batch]\nsystem = "slurm"\n'
WORKERS = '[batch.workers]\nhost = "127.0.0.1"\ncores = 1\nmemory = "2GiB"\n'
GATED = 'imports = ["tests.cluster.gate"]\n' + BOTH_STEPS
AWKWARD = "a b 'c' \"d\" $(touch ran) `touch ran` %j;"


def queued(pattern="kleor-job-"):
    """The ids of the jobs with such names that wait or run."""
    lines = call("squeue", "--noheader", "--format=%i %j").splitlines()
    return [line.split()[0] for line in lines if pattern in line]


@pytest.fixture(autouse=True)
def empty_queue(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    yield
    for job_id in queued():
        call("scancel", job_id)
    eventually(lambda: not queued())


@pytest.fixture
def finish(capsys):
    def run(*arguments, status):
        code = main([*map(str, arguments)])
        printed = capsys.readouterr()
        summary = json.loads(printed.out.splitlines()[-1])
        assert code == summary["exit_code"] == status, printed.err
        return summary, printed.err

    return run


def test_an_index_job_and_then_an_explain_job(finish, data, tmp_path):
    folder = tmp_path / AWKWARD
    indexing, _, explaining = BOTH_STEPS.partition("[explain]")
    file = write_job(folder, data, indexing + SLURM + WORKERS + "jobs = 2")
    file = file.rename(folder / f"job-{AWKWARD}.toml")
    summary, log = finish("submit", "--wait", file, status=0)
    assert summary["index"]["shards_projected"] == 4
    assert "Submitted worker-2 as job" in log
    eventually(lambda: not queued())
    assert not list(folder.glob("kleor-runs/*/keys"))

    file.write_text(f'store = "cases.zarr"\n[explain]{explaining}{SLURM}')
    finish("submit", "--wait", file, status=0)
    assert_results(folder / "out.parquet", data, k=3)
    assert not list(tmp_path.rglob("ran"))
    assert len(list(folder.glob("kleor-runs/*/driver.log"))) == 2


def test_a_closed_cluster_outlasts_its_workers_and_its_wall_time(kleor, data, tmp_path):
    file = write_job(tmp_path, data, GATED + SLURM + WORKERS)
    printed = kleor("submit", file)
    driver, log = re.fullmatch(r"Submitted job (\d+); its log is (.*)\n", printed).groups()
    log, held = Path(log), tmp_path / "held"
    file.write_text("An edit does not reach a job that has been submitted.")
    eventually(held.exists)

    keys = log.with_name("keys")
    assert {path.stat().st_mode & 0o777 for path in (keys, *keys.iterdir())} == {0o700, 0o600}
    assert_keeps_strangers_out(re.search(r"tls://[\d.:]+", log.read_text())[0])
    (worker,) = queued("worker")
    pids = re.findall(r"^(\d+)", call("scontrol", "listpids", worker), re.MULTILINE)
    assert listening_hosts(int(held.read_text()), *map(int, pids)) == {"127.0.0.1"}

    call("scancel", worker)  # As at its wall time.
    eventually(lambda: "worker-2 has joined" in log.read_text())

    call("scancel", "--batch", "--signal=USR1", driver)  # As Slurm does near the wall time.
    eventually(lambda: call("squeue", "--noheader", "--format=%T", "-j", driver) == "PENDING\n")
    eventually(lambda: queued() == [driver])
    (tmp_path / "open").touch()
    # Or it rests two minutes. A launch in the very second of the requeue can fail.
    call("scontrol", "update", f"JobId={driver}", "StartTime=now+3")
    eventually(lambda: not queued())

    summary = json.loads(log.with_name("summary.json").read_text())
    assert summary["status"] == "succeeded", log.read_text()
    assert (summary["index"]["shards_projected"], summary["explain"]["resumed"]) == (0, 10)
    assert "requeueing" in log.read_text()
    assert_results(tmp_path / "out.parquet", data, k=3)


def test_no_worker_job_outlives_a_killed_driver(data, tmp_path):
    text = BOTH_STEPS + SLURM + WORKERS + 'queue = "closed"'
    submission = Submission(write_job(tmp_path, data, text))
    driver = submission.submit()
    eventually(lambda: submission.log.exists() and "Submitted worker" in submission.log.read_text())
    assert queued("worker")
    pids = re.findall(r"^(\d+)", call("scontrol", "listpids", driver), re.MULTILINE)
    (work,) = (pid for pid in map(int, pids) if "spawn_main" in str(psutil.Process(pid).cmdline()))
    os.kill(work, signal.SIGKILL)

    summary = submission.follow(driver, len)
    assert summary["exit_code"] == 1
    assert "want of memory" in summary["error"]
    eventually(lambda: not queued())
    assert not submission.log.with_name("keys").exists()


def test_a_worker_quits_when_nothing_is_left_to_cancel_it(data, tmp_path):
    file = write_job(tmp_path, data, GATED + SLURM + WORKERS)
    with subprocess.Popen([sys.executable, "-m", "kleor_dist", "run", file], cwd=tmp_path) as run:
        try:
            eventually((tmp_path / "held").exists)
            assert queued("worker")
        finally:
            run.kill()
    eventually(lambda: not queued())


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        (WORKERS + 'queue = "closed"\n[cluster]\nwait_minutes = 0.05', r"PENDING \(PartitionDown"),
        (WORKERS + 'queue = "absent"', "Invalid partition name"),
        ('setup = ["no-such-command"]\n' + WORKERS, "no-such-command: command not found"),
        ('[batch.workers]\ninterface = "absent0"', "'absent0' is not a valid network interface"),
    ],
    ids=["waiting", "refused", "crashing", "unreachable"],
)
def test_a_job_without_workers_says_why(finish, data, tmp_path, tables, reason):
    summary, _ = finish("run", write_job(tmp_path, data, BOTH_STEPS + SLURM + tables), status=1)
    assert re.search(reason, summary["error"])
    eventually(lambda: not queued())


def test_waiting_ends_as_the_job_does(finish, kleor, data, tmp_path):
    text = BOTH_STEPS.replace('"cases"', '"absent"') + SLURM
    file = write_job(tmp_path / "back\\slash %j", data, text)
    assert "absent" in finish("submit", "--wait", file, status=2)[0]["error"]

    file.write_text(BOTH_STEPS + SLURM + 'setup = ["no-such-command"]')
    summary, log = finish("submit", "--wait", file, status=1)
    assert "no summary, FAILED" in summary["error"]
    assert "no-such-command: command not found" in log

    file.write_text(BOTH_STEPS + SLURM + 'driver.queue = "absent"')
    assert "Invalid partition name" in kleor("submit", file, status=1)


@pytest.mark.parametrize("name", ["slurm-cpu", "slurm-gpu"])
def test_slurm_takes_the_templates(name):
    scripts = Submission(ROOT / f"cluster/{name}.toml").scripts()
    assert len(scripts) == 2
    for script in scripts:
        call("sbatch", "--test-only", input=script)
