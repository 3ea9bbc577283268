import pytest

from tests.projections.photographs import save_photographs


@pytest.fixture
def photographs(tmp_path):
    save_photographs(tmp_path / "photographs")
    return tmp_path / "photographs"
