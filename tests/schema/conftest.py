import pytest

import kleor_dist as kd


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def index_of(write, store):
    """Index the text of a CSV file whose classes are in the column y."""
    return lambda text, **options: kd.build_index(
        write("t.csv", text), store, **{"targets": "y"} | options
    )
