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
