"""Real jobs on Grid Engine. `tests/cluster/grid-engine` starts one, and runs these."""

import json

from tests.cluster.tools import call, eventually
from tests.jobs.results import BOTH_STEPS, assert_results, write_job

SGE = '[batch]\nsystem = "sge"\n'
WORKERS = '[batch.workers]\njobs = 2\nhost = "127.0.0.1"\ncores = 2\nmemory = "2GiB"\n'


def test_a_driver_and_its_workers(kleor, data, tmp_path):
    folder = tmp_path / "a b 'c' $(touch ran)"
    file = write_job(folder, data, BOTH_STEPS + SGE + WORKERS)
    summary = json.loads(kleor("submit", "--wait", file).splitlines()[-1])
    assert summary["status"] == "succeeded"
    assert_results(folder / "out.parquet", data, k=3)
    assert "has joined" in next(folder.glob("kleor-runs/*/driver.log")).read_text()
    eventually(lambda: not call("qstat"))
    assert not list(tmp_path.rglob("ran"))


def test_a_refusal_gives_its_reason(kleor, data, tmp_path):
    file = write_job(tmp_path, data, f'{BOTH_STEPS}{SGE}parallel_environment = "mpi"')
    assert 'parallel environment "mpi" does not exist' in kleor("submit", file, status=1)
