import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.errors import SourceChanged
from tests.data import embeddings, save_shards
from tests.oracle import assert_same, brute_force


def as_npy(folder, data):
    np.save(folder / "x.npy", data.cases)
    np.save(folder / "y.npy", data.classes)
    return folder / "x.npy", {"targets": folder / "y.npy"}


def as_column_major_npy(folder, data):
    return as_npy(folder, data._replace(cases=np.asfortranarray(data.cases.astype(">f4"))))


def as_compressed_npz(folder, data):
    np.savez_compressed(folder / "x.NPZ.npz", x=data.cases, y=data.classes, notes=[{}])
    return folder / "x.NPZ.npz", {"features": "x", "targets": "y"}


def as_folder(folder, data):
    save_shards(folder / "[cases]", data, 3)
    for stray in (".DS_Store", "._part-000.npz", "README.txt", "preview.png"):
        (folder / "[cases]" / stray).write_text("stray")
    return folder / "[cases]", {}


def as_pattern(folder, data):
    return f"{save_shards(folder / 'cases', data, 3)}/part-*.npz", {}


def as_zarr_group(folder, data):
    group = zarr.open_group(folder / "x.zarr")
    group.create_array("inputs", data=data.cases, chunks=(450, 24))
    group.create_array("targets", data=data.classes)
    return folder / "x.zarr", {}


def as_dask_array(folder, data):
    chunks = (3, 0, 7, 1, len(data.cases) - 11), (24,)
    return da.from_array(data.cases, chunks), {"targets": data.classes}


def as_filtered_dask_array(folder, data):
    lazy = da.from_array(data.cases, (700, 24))
    return lazy[lazy[:, 0] < np.inf], {"targets": data.classes}


class Pieces:
    def __init__(self, data):
        self.data, self.marks = data, {"b": "1", "a": "1"}

    def shards(self):
        return self.marks

    def read(self, name):
        rows = slice(900) if name == "a" else slice(900, None)
        return {"inputs": self.data.cases[rows], "targets": self.data.classes[rows]}


def as_own_source(folder, data):
    return Pieces(data), {}


FORMS = [value for name, value in list(globals().items()) if name.startswith("as_")]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answer_and_cases(form, data, store, tmp_path):
    source, options = form(tmp_path, data)
    index = kd.build_index(source, store, shard_rows=600, projection=np.negative, **options)
    assert_array_equal(data.check(index, k=3).nun_cases, data.cases[data.check(index).nun_rows])


@pytest.mark.parametrize("form", [as_folder, as_dask_array, as_own_source])
def test_on_workers(form, data, store, tmp_path, client):
    source, options = form(tmp_path, data)
    data.check(kd.build_index(source, store, shard_rows=600, client=client, **options))


def test_an_own_source_is_read_only_where_it_says_it_changed(data, store):
    source = Pieces(data)
    kd.build_index(source, store)
    data.cases[[0, -1]] += 1
    source.marks["b"] = "2"
    index = kd.build_index(source, store)
    assert (index.cases([0, len(index) - 1]) == data.cases[[0, -1]]).all(axis=1).tolist() == [0, 1]


def with_nan(cases):
    return np.where(np.isin(np.arange(len(cases)), [3, 8])[:, None], np.nan, cases)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (with_nan(x), y), r"z\.npz, rows 3, 8: NaN"),
        (lambda x, y: (x[:, :5], y), r"one shape.*\(5,\) in z\.npz"),
        (lambda x, y: (x, y[:-1]), r"z\.npz has 10 inputs, but its 'targets'"),
        (lambda x, y: (x, y.astype(str)), "same kind of targets"),
        (lambda x, y: (x, y.astype(object)), r"z\.npz.*pickled"),
        (lambda x, y: (x.astype(str), y), r"z\.npz must be real numbers"),
    ],
)
def test_a_bad_file_is_named_and_the_last_version_stays(
    kleor, data, store, tmp_path, change, message
):
    folder = save_shards(tmp_path / "cases", data, 2)
    kleor("index", folder, store)
    before = snapshot(store)
    inputs, targets = change(data.cases[:10], data.classes[:10])
    np.savez(folder / "z.npz", inputs=inputs, targets=targets)
    with pytest.raises(kd.KleorError, match=message):
        kd.build_index(folder, store)
    assert kleor("index", folder, store, status=2).count("\n") == 1
    assert before.items() <= snapshot(store).items()
    assert kd.open_index(store).version == 1


@pytest.mark.parametrize("form", [as_npy, as_compressed_npz])
def test_a_file_that_is_cut_short_is_named(form, data, store, tmp_path):
    path, options = form(tmp_path, data)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(kd.KleorError, match=f"Cannot read .*{path.name}"):
        kd.build_index(path, store, **options)


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        (np.ones((0, 3)), {"targets": []}, "no cases"),
        (np.ones((4, 3)), {"targets": [0, 1]}, "4 cases but 2 targets"),
        (np.ones(2), {"targets": [0, 1]}, "expected .rows, features"),
        (np.ones((2, 3)), {"targets": "y"}, "no column 'y'"),
        (np.ones((2, 3)), {"on_error": "ignore"}, "raise, skip"),
        ("nowhere", {}, "nowhere has no"),
    ],
)
def test_a_bad_source_writes_nothing(store, cases, options, message):
    with pytest.raises(kd.KleorError, match=message):
        kd.build_index(cases, store, **options)
    assert not store.exists()


def test_a_path_that_holds_something_else_is_untouched(data, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    before = snapshot(tmp_path)
    for store in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(kd.KleorError):
            kd.build_index(data.cases, store, targets=data.classes)
    assert snapshot(tmp_path) == before


def test_files_of_two_kinds_are_not_mixed(data, store, tmp_path):
    folder = save_shards(tmp_path / "cases", data, 2)
    (folder / "results.csv").write_text("a\n1\n")
    with pytest.raises(kd.KleorError, match=r"tables \(results\.csv\)"):
        kd.build_index(folder, store)


def test_bad_queries_are_named(data, store):
    index = kd.build_index(data.cases, store, targets=data.classes)
    with pytest.raises(kd.KleorError, match="queries, rows 3, 8: NaN"):
        index.explain(with_nan(data.queries), data.targets)
    with pytest.raises(kd.KleorError, match=r"takes \(queries, 24\)"):
        index.explain(data.queries[:, :5], data.targets)
    with pytest.raises(kd.KleorError, match="class ids, not names"):
        index.explain(data.queries[:1], ["cat"])


@pytest.mark.parametrize("projection", [None, np.negative])
def test_a_skipped_row_keeps_its_number_and_is_never_found(store, projection):
    data = embeddings(rows=40)
    cases, bad = with_nan(data.cases), [3, 8, *range(10, 20)]
    cases[10:20] = np.inf  # A whole shard.
    options = {"targets": data.classes, "shard_rows": 10, "projection": projection}
    index = kd.build_index(cases, store, on_error="skip", **options)

    assert index.skipped == dict.fromkeys(bad, "NaN or infinite values")
    assert index.cases([2, 3]).mask.all(axis=1).tolist() == [False, True]
    kept = np.delete(np.arange(40), bad)
    expected = brute_force(cases[kept], data.classes[kept], *data[2:], k=40, method="similar")
    expected = expected._replace(rows=np.append(kept, -1)[expected.rows])
    assert_same(index.explain(*data[2:], k=40, method="similar"), expected)
    with pytest.raises(kd.KleorError, match="NaN"):
        kd.build_index(cases, store, on_error="raise", **options)


def test_a_changed_source_shows_no_wrong_case(data, store, tmp_path):
    path, options = as_npy(tmp_path, data)
    index = kd.build_index(path, store, projection=np.negative, **options)
    for changed in (data.cases[::-1], data.cases[:5]):
        np.save(path, changed)
        with pytest.raises(SourceChanged, match=r"x\.npy"):
            index.cases([0])


def test_arrays_need_no_library_for_tables_or_pictures(tmp_path):
    script = """
import sys, numpy as np, kleor_dist as kd, kleor_dist.cli
np.savez("x.npz", inputs=np.eye(4), targets=[0, 1, 0, 1])
kd.build_index("x.npz", "store").explain(np.eye(4), [0, 1, 0, 1])
print(*{"pandas", "pyarrow", "PIL", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b""
