"""Work that must not grow faster than its input, counted rather than timed."""

import tarfile
import tracemalloc
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.errors import SourceChanged
from kleor_dist.sources import files
from kleor_dist.store.fs.disk import Disk
from tests.sources.samples import pictures, save_pictures

PROJECTED = {"projection": np.sqrt, "projection_version": "1"}


def test_a_zarr_folder_is_listed_a_few_times_however_many_its_parts(tmp_path):
    def listings(rows):
        zarr.create_array(path := tmp_path / f"{rows}.zarr", data=np.ones((rows, 2)), chunks=(4, 2))
        with patch.object(Disk, "walk", autospec=True, side_effect=Disk.walk) as walk:
            assert len(kd.build_index(path, tmp_path / str(rows), shard_rows=4)) == rows
        return sum(call.args[1:] == (path.name,) for call in walk.call_args_list)

    assert listings(120) == listings(12) > 0


def test_a_chunk_that_changes_while_a_later_part_is_read(tmp_path, store):
    cases = np.arange(1.0, 41).reshape(20, 2)
    array = zarr.create_array(path := tmp_path / "a.zarr", data=cases, chunks=(4, 2))

    def rewriting(inputs):
        if len(inputs) == 4 and inputs[-1, -1] == 40:
            array[8:12] = -cases[8:12]
        return inputs

    with pytest.raises(SourceChanged):
        kd.build_index(path, store, shard_rows=4, projection=rewriting, projection_version="1")


@pytest.mark.parametrize("name", ["cases.csv", "cases.jsonl.gz", "cases.npz", "cases.parquet"])
@pytest.mark.parametrize("rows", [[97, 3, 41, 40], [99, 98], [12, 70]])
def test_a_file_is_opened_once_for_all_its_shards(tmp_path, store, name, rows):
    frame, path = pd.DataFrame({"a": np.arange(100.0), "b": np.arange(100.0) % 7}), tmp_path / name
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "gz": lambda: frame.to_json(path, orient="records", lines=True),
        "npz": lambda: np.savez_compressed(path, inputs=frame.to_numpy()),
        "parquet": lambda: frame.to_parquet(path, row_group_size=30),
    }[name.rpartition(".")[2]]()
    index = kd.build_index(path, store, shard_rows=8, **PROJECTED)
    with patch.object(files, "open_with_keys", wraps=files.open_with_keys) as opening:
        assert_array_equal(index.cases(rows), frame.to_numpy()[rows])
    assert opening.call_count == 1


def test_an_archive_is_opened_once_for_all_its_shards(tmp_path, store):
    save_pictures(folder := tmp_path / "pets", pictures())
    with tarfile.open(path := tmp_path / "pets.tar.gz", "w:gz") as archive:
        archive.add(folder, "pets")
    index = kd.build_index(path, store, shard_rows=2, **PROJECTED)
    one_by_one = [index.cases([row])[0] for row in (11, 0, 5)]
    with patch.object(files, "open_reader", wraps=files.open_reader) as opening:
        assert_array_equal(index.cases([11, 0, 5]), one_by_one)
    assert opening.call_count == 1


def test_one_long_text_does_not_widen_the_others(store):
    long, rows = "x" * 20_000, 3000
    ids, notes = [long, *map("c{}".format, range(1, rows))], ["a", long, *"ab" * (rows // 2 - 1)]
    frame = pd.DataFrame(
        {"v": range(rows), "targets": np.arange(rows) % 2, "ids": ids, "note": notes}
    )

    def use(frame):
        index = kd.build_index(frame, store, metadata=["note"])
        return index, index.audit().to_frame(), index.explain(frame, same=["note"]).to_frame()

    use(frame[2:50])  # Imports and kernels.
    tracemalloc.start()
    index, audit, explained = use(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * len(long) / 2
    assert set(audit["id"]) == set(explained["query_id"]) == set(ids)
    assert index.rows([long, "c7"]).tolist() == [0, 7]
    assert index.metadata([1])["note"].tolist() == [long]
    assert index.ids([5, 6]).dtype.kind == "U"
