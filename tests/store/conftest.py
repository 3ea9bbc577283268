import os
import uuid

import pytest

from tests.store.world import World


@pytest.fixture
def world(tmp_path):
    """Four source files, not yet indexed."""
    return World(tmp_path).fill(4)


@pytest.fixture
def built(world):
    """The same at version 1."""
    world.build()
    world.projected()
    return world


@pytest.fixture
def bucket():
    """The URL of an empty folder on the S3 server of `.ci/s3`."""
    if "KLEOR_TEST_S3" not in os.environ:
        pytest.skip("needs an S3 server: run the tests through .ci/s3")
    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    return f"{os.environ['KLEOR_TEST_S3']}/{uuid.uuid4().hex}"


@pytest.fixture
def always_packing(monkeypatch):
    """Even the smallest append then writes a partition, and absorbs the earlier one."""
    monkeypatch.setattr("kleor_dist.build.pack._MOST_LOOSE_SHARDS", 0)
    monkeypatch.setattr("kleor_dist.store.merging._GROWTH", 100)
