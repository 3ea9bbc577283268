"""Sources and stores on a real S3 server."""

import io
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.errors import DamagedStore, InvalidInput, SourceChanged, StorageError
from kleor_dist.store.fs import open_storage, read_bytes
from kleor_dist.store.fs.bucket import Bucket
from tests.data import embeddings
from tests.sources.samples import ROLES, check_table, patients, pictures, png, row_means
from tests.store.contest import run_contest
from tests.store.faults import die, in_child, interrupted
from tests.store.world import World, cases_of


class Remote(World):
    """Both the source and the store are in the bucket."""

    def __init__(self, folder, bucket):
        super().__init__(folder, f"{bucket}/cases.zarr")
        self.source = f"{bucket}/source"

    def put(self, name, seed, rows=12):
        self.files[name] = cases_of(seed, rows)
        np.savez(content := io.BytesIO(), **self.files[name])
        open_storage(self.source).write(f"{name}.npz", [content.getvalue()])

    def remove(self, name):
        del self.files[name]
        open_storage(self.source).delete([f"{name}.npz"])


@pytest.fixture
def remote(tmp_path, bucket):
    world = Remote(tmp_path, bucket).fill(4)
    world.build()
    world.projected()
    return world


def requests(method):
    return patch.object(Bucket, method, autospec=True, side_effect=getattr(Bucket, method))


def test_update_restore_and_collect(remote):
    before, old = remote.snapshot(), remote.open()
    remote.put("part-000", seed=10)  # The same size, and likely the same second.
    remote.put("odd name [50%] é#", seed=11)
    remote.remove("part-003")
    remote.check(index := remote.build())
    assert len(remote.projected()) == 2
    assert_array_equal(index.cases([0]), remote.snapshot().column("inputs")[:1])
    with pytest.raises(SourceChanged, match="part-000"):
        old.cases([0])

    assert kd.restore(remote.store, 1) == 3
    assert kd.gc(remote.store).files == 0
    assert kd.gc(remote.store, keep_days=0).versions == (1, 2)
    before.check(remote.open())
    kd.verify(remote.store)


def test_nothing_changed_takes_no_request_for_each_file(remote):
    remote.fill(40).build()
    with requests("stat") as stats, requests("open") as opens:
        assert remote.build().version == 2
    assert stats.call_count + opens.call_count < 40
    assert not [call for call in opens.call_args_list if call.args[1].endswith(".npz")]


def test_workers_build_and_search(remote, client):
    remote.put("new", seed=9)
    remote.check(remote.build(client=client))
    kd.verify(remote.store, client=client)


def test_npy_zarr_and_patterns_as_sources(bucket, store):
    data, storage = embeddings(rows=300), open_storage(bucket)
    np.save(content := io.BytesIO(), data.cases[:100])
    storage.write("2026/in/a.npy", [content.getvalue()])
    storage.write("2026/out/a.npy", [content.getvalue()])
    local = store.with_name("b.zarr")
    zarr.create_array(local, data=data.cases[100:], chunks=(32, 24), shards=(128, 24))
    for path in open_storage(local).walk():
        storage.write(f"2027/in/b.zarr/{path}", [(local / path).read_bytes()])
    index = kd.build_index(f"{bucket}/*/in/*", store, targets=data.classes, shard_rows=64)
    data.check(index)


def test_a_partition_of_many_upload_parts(bucket):
    data = embeddings(rows=24_000, width=128, queries=3)
    data.check(kd.build_index(data.cases, bucket, targets=data.classes))


@pytest.mark.parametrize("harm", ["missing", "short", "flipped"])
def test_damage_is_named_and_repaired(remote, harm):
    storage = open_storage(remote.store)
    (path,) = (path for path in storage.walk("partitions") if path.endswith(".exact"))
    content = read_bytes(storage, path)
    if harm == "missing":
        storage.delete([path])
    else:
        storage.write(path, [content[:-1], bytes([content[-1] ^ 1] * (harm == "flipped"))])
    with pytest.raises(DamagedStore, match=path):
        remote.check()
    remote.check(remote.build())
    kd.verify(remote.store)


def build_until(world, method, folder):
    with interrupted(method, folder, die, Bucket):
        world.build()


@pytest.mark.parametrize(
    ("method", "folder", "version"),
    [("write", "partitions", 1), ("create", "manifests", 1), ("write", "manifests", 2)],
)
def test_a_killed_builder_resumes(remote, method, folder, version):
    snapshots = {1: remote.snapshot()}
    remote.put("new", seed=9)
    remote.remove("part-000")  # So that a partition is written.
    snapshots[2] = remote.snapshot()
    assert not in_child(build_until, remote, method, folder)
    snapshots[version].check(remote.open())
    assert kd.gc(remote.store, keep_days=0).postponed
    remote.check(remote.build())
    assert len(remote.projected()) == 1


def test_racing_processes_lose_no_update(remote):
    run_contest(remote, appends=3, storage=Bucket)


def test_exactly_one_writer_creates_a_file(bucket):
    storage, contents = open_storage(bucket), [bytes([number]) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(storage.create, ["file"] * 4, contents))
    assert sum(won) == 1
    assert read_bytes(storage, "file") == contents[won.index(True)]


def test_a_failed_upload_leaves_no_object(bucket):
    def chunks():
        yield b"half"
        raise MemoryError

    with pytest.raises(MemoryError):
        open_storage(bucket).write("file", chunks())
    assert open_storage(bucket).is_empty()


def test_a_worker_keeps_a_bounded_share_of_a_store_larger_than_its_memory(bucket, monkeypatch):
    monkeypatch.setattr("kleor_dist.execution.host.memory_bytes", lambda: 2**22)
    monkeypatch.setattr("kleor_dist.execution.host.cores", lambda: 1)
    data, downloads = embeddings(rows=12_000, width=128, queries=3), []
    index = kd.build_index(data.cases, bucket, targets=data.classes, shard_rows=500)
    download = Bucket.map

    def watched(storage, path):
        content = download(storage, path)
        downloads.append((weakref.ref(content.base), content.nbytes))
        return content

    monkeypatch.setattr(Bucket, "map", watched)
    data.check(index)
    held = sum(size for reference, size in downloads if reference() is not None)
    assert sum(size for _, size in downloads) > 2**22
    assert 0 < held <= 0.35 * 2**22


def test_a_store_that_fits_is_downloaded_once(remote):
    remote.check(index := remote.open())
    with requests("map") as downloads:
        remote.snapshot().explain(index)
    assert downloads.call_count == 0


def test_a_missing_bucket_and_a_wrong_key_are_refused(bucket, monkeypatch):
    with pytest.raises(StorageError, match="no-such-bucket"):
        kd.open_index("s3://no-such-bucket/cases.zarr")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageError, match=r"AWS_\*"):
        kd.open_index(bucket)


@pytest.mark.parametrize("url", ["s3://", "s3:///cases.zarr", "gs://bucket/cases.zarr"])
def test_other_urls_are_refused(url):
    with pytest.raises(InvalidInput, match="s3://"):
        kd.open_index(url)


def test_tables_and_images_are_read_from_a_bucket(bucket, tmp_path):
    cases, images, place = patients(), pictures(), open_storage(bucket)
    place.write("table/a.csv", [cases[:50].to_csv().encode()])
    place.write("table/b.parquet", [cases[50:].to_parquet()])
    check_table(kd.build_index(f"{bucket}/table", tmp_path / "table", **ROLES), cases)

    for number, image in enumerate(images):
        place.write(f"images/{number // 6}/{number:02d}.png", [png(image)])
    index = kd.build_index(f"{bucket}/images", f"{bucket}/i.zarr", projection=row_means)
    assert_array_equal(index.cases([9, 2]), images[[9, 2]])
    index.audit().save(f"{bucket}/audit")
    assert sorted(place.walk("audit")) == ["audit/audit.html", "audit/audit.parquet"]
