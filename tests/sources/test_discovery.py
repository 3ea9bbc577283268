"""Which files are a source, and in what format."""

import bz2
import gzip
import lzma
import uuid

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import kleor_dist as kd
from tests.sources.samples import ROLES, check_table, patients, pictures, png, save_pictures
from tests.sources.test_images import save_tar


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("b.csv.gz", gzip.compress),
        ("b.CSV.bz2", bz2.compress),
        ("b.jsonl.xz", lzma.compress),
        ("b.tsv.zst", zstd),
        ("b.ndjson", bytes),
        ("b.parquet.gzip", bytes),
    ],
)
def test_compressed_files_and_json_lines_are_read(store, tmp_path, name, compress):
    (folder := tmp_path / "cases").mkdir()
    cases = patients()
    cases[:60].to_csv(folder / "a.csv", index=False)
    if "parquet" in name:
        content = cases[60:].to_parquet(compression="gzip")
    elif "json" in name:
        content = cases[60:].to_json(orient="records", lines=True).encode()
    else:
        content = cases[60:].to_csv(index=False).encode()
    (folder / name).write_bytes(compress(content))
    (folder / "empty.jsonl").touch()
    check_table(kd.build_index(folder, store, **ROLES), cases)

    (folder / name).write_bytes(compress(content)[:-30])
    with pytest.raises(kd.KleorError, match=name):
        kd.build_index(folder, store)


def test_format_settles_other_names_and_what_is_passed_over_is_named(kleor, store, tmp_path):
    (folder := tmp_path / "cases").mkdir()
    for name in ("a.csv", "b.data"):
        (folder / name).write_text("x,targets\n1,a\n2,b\n")
    assert "--format" in kleor("index", folder / "b.data", store, status=2)
    assert "b.data: its ending is unknown" in kleor("index", folder, store)
    index = kd.build_index(kd.Files(folder, format="csv"), store)
    assert (len(index), len(index.explain(folder / "b.data"))) == (4, 2)
    assert len(kd.build_index(folder, store)) == 4


def test_braces_stand_for_several_files(store, tmp_path):
    for number, image in enumerate(pictures(12)):
        save_tar(tmp_path / f"s-{number:03d}.tar", {"0.png": png(image), "0.cls": b"%d" % number})
    index = kd.build_index(f"{tmp_path}/s-{{000..009}}.tar", store)
    assert index.labels(range(len(index))).tolist() == list(range(10))
    assert len(index.explain(f"{tmp_path}/s-{{010,011}}.tar")) == 2
    with pytest.raises(kd.KleorError, match=r"s-012\.tar"):
        kd.build_index(f"{tmp_path}/s-{{000..012}}.tar", store)


def test_sparks_leftovers_are_passed_over_and_a_delta_table_is_refused(store, tmp_path):
    cases, folder = patients(), tmp_path / "t.parquet"
    for name in ("part-0.snappy.parquet", "_temporary/0/part-0.snappy.parquet"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cases.to_parquet(folder / name)
    (folder / "_SUCCESS").touch()
    for source in (folder, tmp_path):
        index = kd.build_index(source, store, **ROLES)
        assert len(index) == 120
        assert any(name.endswith("_temporary") for name in index.info()["left_out"])

    (folder / "_delta_log").mkdir()
    (folder / "_delta_log/00000.json").write_text("{}")
    for source in (folder, tmp_path, f"{folder}/*.parquet"):
        with pytest.raises(kd.KleorError, match="Delta"):
            kd.build_index(source, store)
    assert len(kd.build_index([folder / "part-0.snappy.parquet"], store)) == 120


def test_each_folder_of_images_has_its_own_class_folders(kleor, store, tmp_path):
    for name in ("train", "val"):
        save_pictures(tmp_path / name, pictures(4))
    (tmp_path / "val/cat/000.png").rename(tmp_path / "val/cat/_DSC0001.png")
    kleor("index", tmp_path / "train", tmp_path / "val", store)
    index = kd.open_index(store)
    assert index.labels(range(8)).tolist() == ["cat", "cat", "dog", "dog"] * 2
    assert (
        index.explain([tmp_path / "train", tmp_path / "val"]).targets.tolist()
        == ["cat", "cat", "dog", "dog"] * 2
    )
    classes = [tmp_path / "train/cat", tmp_path / "train/dog"]
    assert kd.build_index(classes, store).info()["classes"] == {"cat": 2, "dog": 2}


def test_only_consecutive_members_of_a_tar_are_one_sample(store, tmp_path):
    first, second = map(png, pictures(2))
    members = [
        ("0.png", first),
        ("0.cls", b"1"),
        ("1.png", first),
        ("1.cls", b"2"),
        ("0.png", second),
        ("0.cls", b"3"),
    ]
    assert kd.build_index(save_tar(tmp_path / "a.tar", members), store).labels(
        range(3)
    ).tolist() == [1, 2, 3]
    with pytest.raises(kd.KleorError, match="--sort=name"):
        kd.build_index(
            save_tar(tmp_path / "a.tar", sorted(members[:4], key=lambda m: m[0][2:])), store
        )


def test_a_list_of_dicts(store):
    cases = patients()
    check_table(index := kd.build_index(cases.to_dict("records"), store, **ROLES), cases)
    assert_array_equal(index.explain(cases.to_dict("records")).rows, index.explain(cases).rows)


def test_uuids_as_ids(store):
    ids = [uuid.UUID(int=number) for number in (1, 2)]
    table = pa.table(
        {"id": pa.array([each.bytes for each in ids], pa.uuid()), "x": [1, 2], "targets": [0, 1]}
    )
    assert kd.build_index(table, store).ids([0, 1]).tolist() == list(map(str, ids))


@pytest.mark.parametrize("sparse", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_a_sparse_matrix(data, store, sparse):
    data = data._replace(cases=np.maximum(data.cases, 0))
    index = kd.build_index(sparse(data.cases), store, targets=data.classes, shard_rows=300)
    assert_array_equal(
        index.explain(sparse(data.queries), data.targets).rows, data.check(index).rows
    )
    assert kd.build_index(sparse(data.cases), store, targets=data.classes).version == 1
