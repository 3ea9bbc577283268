"""A source is read whole and once, or it is an error."""

import os
import tracemalloc
import warnings

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

import kleor_dist as kd
from kleor_dist.errors import InvalidInput, StorageError
from kleor_dist.store.fs import open_storage
from kleor_dist.store.fs.patterns import path_matches
from tests.sources.samples import pictures, save_pictures


@pytest.fixture
def pets(tmp_path):
    save_pictures(folder := tmp_path / "pets", pictures())
    return folder


def test_a_folder_that_cannot_be_read(pets, store, monkeypatch):
    closed, scandir = min(pets.iterdir()), os.scandir
    (pets / "lost+found").mkdir()

    def as_another_user(path):  # Modes do not stop root, who often runs the tests.
        if os.path.basename(os.path.normpath(path)) in (closed.name, "lost+found"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", as_another_user)
    with pytest.raises(StorageError, match=f"Cannot list {closed}/: Permission denied"):
        kd.build_index(pets, store)
    closed.rename(pets / "open")
    assert len(kd.build_index(pets, store)) == 12


@pytest.mark.parametrize("target", ["../unmounted/birds", "birds"])
def test_a_link_that_leads_nowhere(pets, store, target):
    (pets / "birds").symlink_to(target)
    with pytest.raises(StorageError, match=r"follow the link .*birds"):
        kd.build_index(pets, store)


def test_each_file_counts_once(tmp_path, store):
    (year := tmp_path / "source/2024").mkdir(parents=True)
    (tmp_path / "outside.csv").write_text("id,x,targets\nz,9,0\n")
    (year / "a.csv").write_text("id,x,targets\na,1,0\nb,2,1\n")
    links = {"0-latest": "2024", "2024/loop": ".", "2024/up": "../..", "a.csv": "2024/a.csv"}
    for name, target in links.items():
        (year.parent / name).symlink_to(target)
    info = kd.build_index(year.parent, store).info()
    assert (info["rows"], info["notes"]) == (2, [])
    assert info["left_out"] == dict.fromkeys(
        ["0-latest/a.csv", "a.csv"], "the same file as 2024/a.csv"
    )

    (year / "copy.csv").write_bytes((year / "a.csv").read_bytes())
    for _ in range(2):
        assert "2 cases have the id of" in kd.build_index(year.parent, store).info()["notes"][0]


@pytest.mark.parametrize("pattern", ["**/*", "*/*.csv", "**/b/**", "a/[bc]/?.csv", ".*/*", "**"])
def test_patterns_mean_the_same_on_a_disk_and_as_text(tmp_path, pattern):
    for name in ("1.csv", "a/2.csv", "a/.3.csv", "a/b/4.csv", "a/b/c/5.txt", ".d/6.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    everything = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")]
    found = open_storage(tmp_path).glob(pattern)
    assert set(found) == {path for path in everything if path_matches(path, pattern)} != set()


@pytest.mark.parametrize("layout", [{}, {"shards": (500, 4)}, {"zarr_format": 2}])
@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_zarr_array_that_was_not_finished(tmp_path, store, layout, fill):
    path, options = tmp_path / "a.zarr", {"chunks": (100, 2), "fill_value": fill, **layout}
    array = zarr.create_array(path, shape=(1000, 4), dtype="f4", **options)
    array[:300] = np.ones((300, 4))
    for source in (path, array):
        with pytest.raises(InvalidInput, match="lacks the chunks 3, 4"):
            kd.build_index(source, store)


def test_blank_rows_and_columns_of_a_zarr_array_are_cases(tmp_path, store):
    cases = np.ones((20, 4))
    cases[3], cases[:, 2:] = 0, 0
    group = zarr.create_group(path := tmp_path / "a.zarr")
    group.create_array("inputs", data=cases, chunks=(5, 2))
    group.create_array("targets", data=np.arange(20) // 10, chunks=(5,))
    assert_array_equal(kd.build_index(path, store).cases(range(20)), cases)


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_stale_consolidated_metadata(tmp_path, store):
    array = zarr.create_group(path := tmp_path / "a.zarr").create_array("inputs", data=np.eye(20))
    zarr.consolidate_metadata(path)
    array.append(2 * np.eye(20))
    assert len(kd.build_index(path, store)) == 40


@pytest.mark.parametrize(
    ("name", "start"), [("t.csv", ""), ("t.csv", "x\n1\n" * 9), ("t.jsonl", "")]
)
def test_an_endless_line_is_refused_in_little_memory(tmp_path, store, name, start):
    (tmp_path / "warm.csv").write_text("x\n1\n")
    kd.plan_index(tmp_path / "warm.csv", store)
    (tmp_path / name).write_text(start + "1," * 100_000_000)
    tracemalloc.start()
    with pytest.raises(InvalidInput, match=r"line \d+ exceeds the limit of 4 MiB"):
        kd.build_index(tmp_path / name, store)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 180e6  # Arrow may read up to 32 blocks of 4 MiB ahead.


def test_names_that_are_not_utf8(pets, store, kleor):
    odd = os.fsdecode(b"caf\xe9")
    (pets / f"{odd}.txt").touch()
    assert r"caf\xe9.txt" in kleor("index", pets, store)
    min(path for path in pets.iterdir() if path.is_dir()).rename(pets / odd)
    for arguments in ((pets, store), (pets / odd, store), (pets, store.with_name(odd))):
        assert "is not UTF-8" in kleor("index", *arguments, status=2)


def test_an_image_just_under_the_limit_is_read_in_silence(tmp_path, store):
    Image.new("1", (12_000, 12_000)).save(tmp_path / "large.png")
    limit = Image.MAX_IMAGE_PIXELS
    with warnings.catch_warnings(action="error"):
        assert len(kd.build_index(tmp_path / "large.png", store, image_size=(4, 4, 1))) == 1
    assert limit == Image.MAX_IMAGE_PIXELS
