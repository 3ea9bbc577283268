"""No output replaces an input, or becomes one; and a moved source loses no work."""

import numpy as np
import pandas as pd
import pytest

import kleor_dist as kd
from tests.sources.samples import pictures, save_pictures
from tests.store import specimen


@pytest.fixture
def places(tmp_path, monkeypatch, kleor):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"x": range(6), "targets": [0, 1] * 3})
    for name in ("past/a.csv", "new/q.csv", "elsewhere/b.csv"):
        (tmp_path / name).parent.mkdir()
        table.to_csv(name, index=False)
    (tmp_path / "past/b.csv").symlink_to(tmp_path / "elsewhere/b.csv")
    (tmp_path / "link").symlink_to("past")
    kleor("index", "past", "store")
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("queries", "out"),
    [
        ("new/q.csv", "past/a.csv"),
        ("new/q.csv", "link/a.csv"),
        ("new/q.csv", "elsewhere/b.csv"),
        ("new/q.csv", "past/results/answers.parquet"),
        ("new/q.csv", "new/q.csv"),
        ("new", "new/q.csv"),
        ("new/*.csv", "new/answers.csv"),
        ("new", "store/answers.csv"),
        ("new", "store/report.html"),
    ],
)
def test_such_an_output_is_refused(places, kleor, queries, out):
    before = places()
    assert "Cannot write" in kleor("explain", "store", queries, "--out", out, status=2)
    assert places() == before


def test_an_audit_in_the_source_is_refused(places, kleor):
    before = places()
    assert "files of the source" in kleor("audit", "store", "--out", "past/audit", status=2)
    with pytest.raises(kd.KleorError, match="files of the source"):
        kd.open_index("store").audit().save("past")
    assert places() == before


@pytest.mark.usefixtures("places")
@pytest.mark.parametrize("out", ["new/answers.csv", "past/report.html", "past/_out/a.csv"])
def test_one_that_nothing_would_read_is_written_again_and_again(kleor, out):
    for _ in range(2):
        assert "Explained 6" in kleor("explain", "store", "new/q*.csv", "--out", out)
    assert len(kd.build_index("past", "store")) == 12


def test_a_moved_source(kleor, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_pictures(source := tmp_path / "pets", pictures())
    np.save("queries.npy", pictures(3, seed=1))
    index = kd.build_index(source, store, projection=specimen.image_classifier(), preprocess="none")
    source.rename("moved")
    for command in (["report", store, "queries.npy"], ["audit", store, "--out", "a", "--by=label"]):
        with monkeypatch.context() as patch:
            patch.delattr("kleor_dist.query.scheduling.SearchScope.nearest")  # No work is begun.
            assert "--source" in kleor(*command, status=2)
        kleor(*command, "--source", "moved")
    assert all("data:image" in (tmp_path / n).read_text() for n in ("report.html", "a/audit.html"))
    with pytest.raises(kd.KleorError, match="--source"):
        index.audit("label").save("b")
    assert len(pd.read_parquet("b/audit.parquet")) == 12


def test_nor_may_it_join_a_linked_sub_folder(places, kleor, tmp_path):
    (tmp_path / "past/b.csv").unlink()
    (tmp_path / "past/more").symlink_to("../elsewhere")
    kleor("index", "past", "store")
    assert "join" in kleor("explain", "store", "new", "--out", "elsewhere/c.csv", status=2)


@pytest.mark.parametrize(
    "url", ["s3://bucket//a.csv", "s3://bucket/x/../a.csv", "s3:/bucket/a.csv"]
)
def test_a_key_that_could_have_two_names_is_never_written(places, kleor, url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    assert url in kleor("explain", "store", "new", "--out", url, status=2)
    assert url in kleor("index", "past", url, status=2)
