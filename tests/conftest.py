import os

import hypothesis
import pytest

from kleor_dist.cli import main
from kleor_dist.jobs.clusters import connect
from tests.data import embeddings

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "cases.zarr"


@pytest.fixture
def data():
    return embeddings()


@pytest.fixture(scope="session")
def client():
    """Two worker processes, shared by the tests that do them no harm."""
    with connect(workers=2) as client:
        yield client


@pytest.fixture
def kleor(capsys):
    """Run the command line, check its exit code, and return what it printed."""

    def run(*arguments, status=0):
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs every server and tool, so a skip there is a test that silently did not run."""
    report = yield
    if report.skipped and os.environ.get("KLEOR_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report
