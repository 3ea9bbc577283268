"""What can be checked of job scripts and templates without the systems that they are for."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import dask.config
import pytest
import yaml

import kleor_dist as kd
from kleor_dist.jobs.hpc.submission import Submission
from kleor_dist.jobs.hpc.systems import SYSTEMS
from tests.cluster.tools import (
    ROOT,
    assert_keeps_strangers_out,
    call,
    eventually,
    needs,
    validate_kubernetes,
)
from tests.jobs.results import BOTH_STEPS, assert_results, write_job

AWKWARD = "a b 'c' \"d\" $(touch ran)"


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_dry_run_prints_scripts_in_which_paths_are_text(kleor, tmp_path, system):
    (folder := tmp_path / AWKWARD).mkdir()
    file = folder / f"{AWKWARD}.toml"
    file.write_text(f'{BOTH_STEPS}[batch]\nsystem = "{system}"\naccount = "lab7"\n[batch.workers]')
    _, driver, worker = kleor("submit", "--dry-run", file).split("#!/")
    for script in (driver, worker):
        header = "".join(re.findall(r"^#.*", script, re.MULTILINE))
        assert "lab7" in header
        assert "touch ran" not in header
        assert ["cd", str(folder)] in map(shlex.split, script.splitlines())
    assert shlex.split(driver)[-1] == str(file)
    assert re.fullmatch(f"--tls-key={re.escape(str(folder))}/.*", shlex.split(worker)[-1])
    assert list(folder.iterdir()) == [file]


def test_what_cannot_be_submitted_is_refused(kleor, data, tmp_path, monkeypatch):
    assert "no [batch] table" in kleor("submit", write_job(tmp_path, data), status=2)
    text = BOTH_STEPS + '[batch]\nsystem = "slurm"'
    assert "line break" in kleor("submit", write_job(tmp_path / "a\nb", data, text), status=2)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "sbatch did not take" in kleor("submit", write_job(tmp_path, data, text), status=1)


def test_pbs_goes_through_the_same_code(kleor, data, tmp_path, monkeypatch):
    """With stand-ins for PBS's commands, which run a job to its end as it is submitted."""
    commands = {"qsub": "bash; echo 7.server", "qstat": "echo qstat: 7 Job has finished >&2"}
    for name, line in commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    file = write_job(tmp_path / AWKWARD, data, BOTH_STEPS + '[batch]\nsystem = "pbs"')
    submitted, summary = kleor("submit", "--wait", file).splitlines()
    assert submitted.startswith("Submitted job 7.server;")
    assert json.loads(summary)["status"] == "succeeded"
    assert_results(file.with_name("out.parquet"), data, k=3)
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    ("name", "directive", "options"),
    [
        ("slurm-cpu", "--cpus-per-task=16", ["distributed.cli.dask_worker", "--nthreads=16"]),
        ("slurm-gpu", "--gres=gpu:4", ["dask_cuda.cli", f"--memory-limit={64 * 2**30}"]),
        ("pbs-cpu", "select=1:ncpus=16:mem=65536mb", ["distributed.cli.dask_worker"]),
        ("pbs-gpu", "select=1:ncpus=16:mem=262144mb:ngpus=4", ["dask_cuda.cli"]),
    ],
)
def test_a_template_asks_for_what_it_says(name, directive, options):
    driver, worker = Submission(ROOT / f"cluster/{name}.toml").scripts()
    assert directive in worker
    assert {*options, "--dashboard-address=127.0.0.1:0"} <= set(shlex.split(worker))
    assert ("--signal=B:USR1@" in driver) == name.startswith("slurm")
    for script in (driver, worker):
        call("bash", "-n", input=script)


def driver_script(folder, system, keys=""):
    (file := folder / "job.toml").write_text(
        f'{BOTH_STEPS}[batch]\nsystem = "{system}"\n[batch.driver]\ncores = 16\n{keys}'
    )
    return Submission(file).scripts()[0].splitlines()


@pytest.mark.parametrize(
    ("system", "lines"),
    [
        ("sge", ["#$ -pe smp 16", "#$ -l mem_free=512M", "#$ -S /bin/bash", "#$ -l h_rt=01:59:01"]),
        ("lsf", ["#BSUB -J kleor-job-driver", "#BSUB -W 2:00", "#BSUB -n 16", "#BSUB -M 8192MB"]),
    ],
)
def test_the_header(tmp_path, system, lines):
    assert set(lines) <= set(driver_script(tmp_path, system, 'walltime = "01:59:01"'))


def test_the_job_file_wins_over_the_site_and_keeps_its_directives(tmp_path):
    slurm = {"job-cpu": 1, "job-mem": "1G", "queue": "all", "job-extra-directives": ["--qos=low"]}
    pbs = {"resource-spec": "select=2:ncpus=1:model=rome", "account": "lab7"}
    with dask.config.set({"jobqueue": {"slurm": slurm, "pbs": pbs}}):
        lines = driver_script(tmp_path, "slurm", 'directives = ["--nice=5"]')
        lines += driver_script(tmp_path, "pbs")
    asked = ["--cpus-per-task=16", "--mem=8192M", "--partition=all", "--qos=low", "--nice=5"]
    asked += ["-l select=1:ncpus=16:model=rome:mem=8192mb", "-A lab7"]
    assert set(asked) <= {line.partition(" ")[2] for line in lines}


@pytest.mark.parametrize(
    ("system", "reply", "job_id"),
    [
        ("slurm", "Submitted batch job 4711 on cluster b2", "4711"),
        ("pbs", "4711.pbs01.example.org", "4711.pbs01.example.org"),
        ("lsf", "Job <4711> is submitted to default queue <normal>.", "4711"),
        ("sge", 'Your job 4711 ("kleor-job-driver") has been submitted', "4711"),
    ],
)
def test_a_banner_is_no_job_id(kleor, data, tmp_path, monkeypatch, system, reply, job_id):
    """With a stand-in for the command, which takes one job and refuses the next."""
    banner, refusal = "3 nodes are down until 12:00", "echo Over your quota. >&2; exit 1"
    (command := tmp_path / SYSTEMS[system].submit_command).touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    file = write_job(tmp_path, data, f'{BOTH_STEPS}[batch]\nsystem = "{system}"')
    command.write_text(f"#!/bin/sh\necho {banner}; echo '{reply}'; echo {banner}")
    assert kleor("submit", file).startswith(f"Submitted job {job_id};")
    command.write_text(f"#!/bin/sh\n{refusal}")
    assert "Over your quota." in kleor("submit", file, status=1)


def test_the_container_recipe_names_what_exists():
    recipe = (ROOT / "cluster/Dockerfile").read_text()
    copied = [name for line in re.findall(r"COPY (.*) ", recipe) for name in line.split()]
    assert "kleor_dist" in copied
    assert all((ROOT / name).exists() for name in copied)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ",".join(re.findall(r"EXTRAS=(\S+)", recipe)).split(",")
    assert set(extras) <= set(project["optional-dependencies"])


@pytest.fixture
def dask_job():
    spec = yaml.safe_load((ROOT / "cluster/daskjob.yaml").read_text())["spec"]
    return {"job": spec["job"], **spec["cluster"]["spec"]}


def test_the_dask_job_makes_valid_pods(dask_job):
    resources = [("Pod", role["spec"]) for role in dask_job.values()]
    for kind, spec in [*resources, ("Service", dask_job["scheduler"]["service"])]:
        metadata = {"name": "kleor"}
        validate_kubernetes({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})


@needs("openssl")
def test_the_dask_job_s_commands_make_a_closed_cluster(dask_job, data, store, tmp_path):
    """Each container's command and environment, as a process on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    here = {"$(POD_IP)": "127.0.0.1", "kleor-scheduler": "127.0.0.1", "8786": port}
    here |= {"/keys": str(tmp_path), "/srv/kleor": str(tmp_path)}

    def moved(text):
        return re.sub("|".join(map(re.escape, here)), lambda match: here[match[0]], text)

    def start(role):
        (container,) = dask_job[role]["spec"]["containers"]
        program, *words = map(moved, container["command"] + container.get("args", []))
        env = {each["name"]: moved(each.get("value", "")) for each in container["env"]}
        return subprocess.Popen([f"{sys.prefix}/bin/{program}", *words], env=os.environ | env)

    make_keys = re.search(r"openssl .*", (ROOT / "cluster/daskjob.yaml").read_text())[0]
    call(*make_keys.split(), cwd=tmp_path)
    job = (ROOT / "cluster/kubernetes.toml").read_text()
    without_model = re.sub(r"\[model\]\n.*", "", moved(job))
    write_job(tmp_path, data, without_model).rename(tmp_path / "kubernetes.toml")
    with ExitStack() as stack:
        for role in ("scheduler", "worker", "job"):
            process = stack.enter_context(start(role))
            stack.callback(process.terminate)
        eventually(lambda: process.poll() is not None)
        assert process.returncode == 0
        assert_keeps_strangers_out(f"tls://127.0.0.1:{port}")
    data.check(kd.open_index(store), k=3)
