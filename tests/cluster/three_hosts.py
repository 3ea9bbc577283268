"""Run by ./three-hosts, which makes the namespaces. Not part of the suite, as it needs root."""

import json
import os
import re

from kleor_dist.jobs.hpc.submission import Submission
from tests.cluster.tools import ROOT, assert_keeps_strangers_out, call, eventually
from tests.jobs.results import BOTH_STEPS, assert_results, write_job

SPACES = f"/run/netns/{os.environ['KLEOR_TEST_HOSTS']}"


def test_a_job_across_three_hosts(data, tmp_path, monkeypatch):
    # Slurm has one node, so each job moves itself to the host that it is named after, and the
    # driver's commands go back to where Slurm listens.
    for command in ("sbatch", "squeue", "scancel"):
        wrapper = f'#!/bin/sh\nexec nsenter --net={SPACES}-switch /usr/bin/{command} "$@"\n'
        (tmp_path / command).write_text(wrapper)
        (tmp_path / command).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    move = (
        '[ "$MOVED" = "$SLURM_JOB_ID" ] || MOVED=$SLURM_JOB_ID '
        f'exec nsenter --net={SPACES}-${{SLURM_JOB_NAME#kleor-job-}} bash "$0"'
    )
    text = (
        f'imports = ["tests.cluster.gate"]{BOTH_STEPS}[batch]\nsystem = "slurm"\n'
        f'setup = [{json.dumps(move)}]\n[batch.workers]\njobs = 2\ncores = 1\ninterface = "eth0"'
    )
    submission = Submission(write_job(tmp_path, data, text))
    driver = submission.submit()
    eventually((tmp_path / "held").exists)
    eventually(lambda: submission.log.read_text().count("has joined") == 2)

    for number, host in enumerate(["driver", "worker-1", "worker-2"], 1):
        sockets = call("nsenter", f"--net={SPACES}-{host}", "ss", "-Hltn")
        addresses = [line.split()[3] for line in sockets.splitlines()]
        print(f"{host} listens on {', '.join(addresses)}")
        exposed = [address for address in addresses if not address.startswith("127.0.0.1:")]
        assert exposed
        for address in exposed:
            assert re.fullmatch(rf"10\.77\.0\.{number}:\d+", address)
            assert_keeps_strangers_out(f"tls://{address}")

    (tmp_path / "open").touch()
    assert submission.follow(driver, print)["status"] == "succeeded"
    assert_results(tmp_path / "out.parquet", data, k=3)
    eventually(lambda: not call("squeue", "--noheader"))
