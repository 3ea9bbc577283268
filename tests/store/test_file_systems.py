"""Permissions, and file systems that differ from a local disk. Those are mocked."""

import errno
import os
import stat
from types import SimpleNamespace

import pytest

import kleor_dist as kd
from kleor_dist.errors import StorageError
from tests.store.world import DAY, QUERIES


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}


@pytest.fixture(autouse=True)
def _usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


@pytest.mark.parametrize("made_before", [False, True])
@pytest.mark.parametrize(
    ("file", "folder", "expected"),
    [
        (0o644, 0o755, {0o755, 0o644}),
        (0o600, 0o755, {0o700, 0o600}),
        (0o640, 0o755, {0o750, 0o640}),
        (0o644, 0o700, {0o700, 0o600}),
    ],
)
def test_a_store_starts_no_wider_than_its_source(world, made_before, file, folder, expected):
    for path in world.source.iterdir():
        path.chmod(file if path == world.path("part-002") else 0o644)
    world.source.chmod(folder)
    if made_before:
        world.store.mkdir()
    world.build()
    assert modes(world.store) == expected


def test_a_shared_store_stays_shared(world):
    world.store.mkdir()
    world.store.chmod(0o2770)
    world.build()
    os.umask(0o077)
    world.put("new", seed=9)
    world.build()
    kd.gc(world.store, keep_days=0)
    assert modes(world.store) == {0o2770, 0o660}


def test_an_output_keeps_its_mode(built, tmp_path):
    (out := tmp_path / "report.html").touch(0o600)
    built.open().explain(*QUERIES.values()).save_report(out)
    assert (modes(out), out.stat().st_size > 0) == ({0o600}, True)


def test_cephfs_counts_no_free_inodes(world, monkeypatch):
    room = {"f_frsize": 4096, "f_blocks": 2**30, "f_bfree": 2**29, "f_bavail": 2**29}
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_files=7, f_favail=-1, **room))
    world.check(world.build())


def test_without_hard_links_a_build_is_refused_at_the_start(world, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(StorageError, match="no hard links"):
        world.build()
    assert world.projected() == []


def test_a_folder_that_cannot_be_synced(world, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    world.check(world.build())


def test_gc_leaves_the_files_that_nfs_keeps_for_a_reader(built):
    (busy := built.store / "partitions/.nfs00000001").touch()
    kd.gc(built.store, keep_days=0)
    assert busy.exists()


def test_what_is_dated_in_the_future_holds_nothing_up(built):
    (built.store / "leases").mkdir(exist_ok=True)
    for name in ("gc-1", "write-1"):
        (built.store / "leases" / name).touch()
    built.pass_time(-DAY)
    built.remove("part-000")
    built.build()
    assert kd.gc(built.store, keep_days=0).versions == (1,)
    assert (built.stored("leases/*"), len(built.stored("partitions/*"))) == ([], 2)


@pytest.mark.parametrize("linked", [False, True])
def test_a_closed_folder_above_the_source_closes_the_store_and_outputs(tmp_path, linked):
    (tmp_path / "home").mkdir(0o700)
    (source := tmp_path / "home/data").mkdir()
    (source / "a.csv").write_text("x,targets\n1,0\n2,1\n")
    (tmp_path / "link").symlink_to(source)
    index = kd.build_index(tmp_path / "link" if linked else source, tmp_path / "store")
    assert modes(tmp_path / "store") == {0o700, 0o600}
    index.explain(source).save_report(tmp_path / "report.html")
    assert modes(tmp_path / "report.html") == {0o600}
