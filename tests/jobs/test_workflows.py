import json
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
import yaml

from kleor_dist.models.keras.runtime import import_keras
from tests.cluster.tools import ROOT, call, needs, needs_slurm, validate_kubernetes
from tests.data import Data
from tests.jobs.results import assert_results

WORKFLOWS, SCHEDULES = ROOT / "workflows", ROOT / "workflows/schedules"


def save_model(path, seed, cases, queries):
    """Whole weights and inputs, so that NumPy gives the model's features and classes exactly."""
    keras, random = import_keras(), np.random.default_rng(seed)
    hidden, last = random.integers(-3, 4, (6, 5)), random.integers(-3, 4, (5, 3))
    layers = [keras.layers.Dense(width, use_bias=False) for width in (5, 3)]
    model = keras.Sequential([keras.Input((6,)), *layers])
    model.set_weights([hidden, last])
    model.save(path)
    cases, queries = cases @ hidden, queries @ hidden
    return Data(cases, (cases @ last).argmax(axis=1), queries, (queries @ last).argmax(axis=1))


def test_every_job_file_runs(kleor, tmp_path):
    shutil.copytree(WORKFLOWS, tmp_path, dirs_exist_ok=True)
    inputs = np.random.default_rng(0).integers(-9, 10, (320, 6)).astype(np.float32)
    for name, rows in {"cases/monday": slice(200), "queries/all": slice(300, None)}.items():
        (tmp_path / name).parent.mkdir()
        np.save(tmp_path / name, inputs[rows])
    np.save(tmp_path / "review-queries", inputs[300:])
    old, new = (
        save_model(tmp_path / f"{name}.keras", seed, inputs[:300], inputs[300:])
        for seed, name in enumerate(["model", "retrained"])
    )
    ran = set()

    def run(name):
        ran.add(name)
        return json.loads(kleor("run", tmp_path / f"{name}.toml"))

    run("nightly-reindex")
    np.save(tmp_path / "cases/tuesday", inputs[200:300])
    assert run("nightly-reindex")["index"]["shards_projected"] == 1
    run("batch-explain")
    assert_results(tmp_path / "results/explanations.parquet", old, k=5)
    assert run("model-refresh")["index"]["shards_projected"] == 2
    assert_results(tmp_path / "results/review.csv", new, k=3)
    assert ran == {file.stem for file in WORKFLOWS.glob("*.toml")}


def installed(name, folder):
    """A schedule, with its paths changed to this installation and this folder."""
    text = (SCHEDULES / name).read_text().replace("/srv/kleor", str(folder))
    (folder / name).write_text(text.replace("/opt/kleor", sys.prefix))
    return folder / name


def check_cron(text, folder):
    (folder / "table").write_text(text)
    call("crontab", "-n", folder / "table")  # Checks the syntax and installs nothing.


@needs("crontab")
def test_cron_mails_only_a_failure(tmp_path, data):
    text = installed("crontab", tmp_path).read_text()
    check_cron(text, tmp_path)
    command = text.splitlines()[-1].split(maxsplit=5)[5]
    assert json.loads(call("sh", "-c", command))["status"] == "failed"

    np.savez(tmp_path / "cases.npz", inputs=data.cases, targets=data.classes)
    (tmp_path / "nightly-reindex.toml").write_text('store = "s"\nindex.source = "cases.npz"')
    assert call("sh", "-c", command) == ""
    assert "Finished" in (tmp_path / "reindex.log").read_text()


@needs("systemd-analyze")
def test_the_systemd_units_are_valid(tmp_path):
    units = [installed(f"kleor-reindex.{kind}", tmp_path) for kind in ("service", "timer")]
    assert call("systemd-analyze", "verify", "--recursive-errors=no", *units) == ""


@needs("crontab")
@needs_slurm
def test_the_scrontab_is_valid(tmp_path):
    """Debian has no `scrontab`, whose entries are cron's and whose options are sbatch's."""
    text = installed("scrontab", tmp_path).read_text()
    check_cron(text, tmp_path)
    options = shlex.split(" ".join(re.findall(r"^#SCRON (.*)", text, re.MULTILINE)))
    assert "--time=04:00:00" in options
    call("sbatch", "--test-only", *options, "--wrap=true")


@needs("crontab")
def test_the_cronjob_is_valid(tmp_path):
    cronjob = yaml.safe_load((SCHEDULES / "cronjob.yaml").read_text())
    validate_kubernetes(cronjob)
    check_cron(f"{cronjob['spec']['schedule']} true\n", tmp_path)  # The schema takes any text.


@pytest.mark.parametrize("name", ["crontab", "kleor-reindex.service", "scrontab", "cronjob.yaml"])
def test_a_schedule_names_a_job_file_that_exists(name):
    (job,) = re.findall(r"[\w-]+\.toml", (SCHEDULES / name).read_text())
    assert (WORKFLOWS / job).exists()
