import inspect
import json
import re
import subprocess
import sys

import pytest

import kleor_dist as kd
from kleor_dist.jobs import job_file
from kleor_dist.jobs.batch import explain_files

STORE = 'store = "s"\n'
INDEX = STORE + '[index]\nsource = "c"\n'
EXPLAIN = STORE + '[explain]\nqueries = "q"\nout = "o.csv"\n'
BATCH = INDEX + '[batch]\nsystem = "slurm"\n'


@pytest.fixture
def file(tmp_path):
    return tmp_path / "job.toml"


def test_paths_are_relative_to_the_file(kleor, file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    file.write_text(
        'store = "../s.zarr"\n[index]\nsource = ["a/*.npy", "/b", "~/c", "s3://d/e"]\n'
        'targets = "t.npy"\nlabels = "truth"\n',
        encoding="utf-8-sig",
    )
    assert json.loads(kleor("run", "--check", file)) == {
        "store": f"{tmp_path.parent}/s.zarr",
        "index": {
            "source": [f"{tmp_path}/a/*.npy", "/b", "/home/someone/c", "s3://d/e"],
            "targets": f"{tmp_path}/t.npy",
            "labels": "truth",
        },
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (INDEX + "shard_row = 5", r"unknown key `shard_row` \(in index\)"),
        (INDEX + "[retension]", "unknown key `retension`"),
        (BATCH + "[batch.workers]\ncpus = 2", r"unknown key `cpus` \(in batch.workers\)"),
        ('[index]\nsource = "c"', "missing key `store`"),
        (STORE, "nothing to do"),
        ("store = cases.zarr", "line 1, column 9"),
        (STORE + "[index]\nsource = []", r"expected a path .* \(in index.source\)"),
        (STORE + '[index]\nsource = ""', r"expected a path .* \(in index.source\)"),
        (STORE + '[index]\nsource = "ftp://c"', "not supported"),
        (INDEX + 'distance = "euclid"', "'euclid'"),
        (INDEX + 'allow_shrink = "no"', "index.allow_shrink"),
        (INDEX + 'preprocess = "0-255"', "imagenet"),
        (INDEX + "image_size = [28]", "index.image_size"),
        (EXPLAIN + "k = 0", "explain.k"),
        (EXPLAIN + 'method = "globalsim"', "global-sim"),
        (EXPLAIN.replace(".csv", ".xlsx"), "must end in"),
        (EXPLAIN + '[model]\npath = "m.keras"', r"\[model\] needs \[index\]"),
        ("version = 1\n" + INDEX, r"excludes \[index\]"),
        (STORE + "[retention]\nkeep_days = nan", "retention.keep_days"),
        (INDEX + '[cluster]\nworkers = 2\nscheduler = "x"', "give one of"),
        (BATCH + "[batch.workers]\n[cluster]\nworkers = 2", "give one of"),
        (BATCH + '[cluster]\ndevice = "cuda"', r"needs gpus in \[batch.driver\]"),
        (BATCH + '[batch.driver]\nmemory = "16"', "memory must be like"),
        (BATCH + '[batch.driver]\nmemory = "lots"', "memory must be like"),
        (BATCH + '[batch.driver]\nqueue = "a\\n"', r"no blanks.*batch.driver.queue"),
        (BATCH + 'account = "$(id)"', r"no blanks.*batch.account"),
    ],
)
def test_a_mistake_is_named(kleor, file, text, message):
    file.write_text(text)
    assert re.search(rf"job\.toml: .*{message}", kleor("run", "--check", file, status=2))


def test_a_file_that_cannot_be_read_is_named(kleor, file):
    assert "No such file" in kleor("run", "--check", file, status=2)
    file.write_text(INDEX, encoding="utf-16")
    assert "job.toml is not UTF-8" in kleor("run", "--check", file, status=2)


@pytest.mark.parametrize(
    ("section", "function"),
    [
        (job_file.IndexStep, kd.build_index),
        (job_file.ExplainStep, explain_files),
        (job_file.Retention, kd.gc),
    ],
)
def test_each_key_is_a_keyword(section, function):
    assert set(section.__struct_fields__) <= set(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("name", "flag"), [("submit", "--wait"), ("index", "--weights"), ("explain", "--against")]
)
def test_help_imports_nothing_heavy(name, flag):
    command = [sys.executable, "-X", "importtime", "-m", "kleor_dist", name, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert flag in done.stdout
    assert not re.search(r"\| +(numpy|dask|numba|pyarrow)$", done.stderr, re.MULTILINE)
