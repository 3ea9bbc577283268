"""Damage is an error that names the file, never a wrong answer; a build repairs it."""

import errno
import re
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kleor_dist as kd
from kleor_dist.errors import DamagedStore, SourceChanged, UnsupportedStore
from tests.data import embeddings
from tests.store.faults import before_each_step
from tests.store.world import World, flip_bit

HARMS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "flipped": flip_bit,
}
READ = (
    "manifests/*.json",
    "partitions/*.cells",
    "shards/*.json",
    "partitions/*.exact",
    *(f"{group}/*/c.*" for group in ("features", "targets", "labels", "ids", "probes")),
)
ONLY_FOR_ZARR = ("zarr.json", "features/zarr.json", "features/*/zarr.json")


@pytest.fixture
def full(tmp_path):
    """A store with every kind of file but a model."""
    world = World(tmp_path)
    for seed in range(3):
        ids = [f"part-{seed}.npz:{offset}" for offset in range(12)]
        world.put(f"part-{seed}", seed, labels=np.arange(12) + seed, ids=ids)
    world.build()
    world.projected()
    return world


def use_everything(world):
    index, expected = world.open(), world.snapshot()
    expected.check(index)
    rows = np.arange(len(index))
    assert_array_equal(index.labels(rows), expected.column("labels"))
    assert_array_equal(index.ids(rows), expected.column("ids"))
    features = index.features.compute(scheduler="sync")
    assert_array_equal(features, world.projection.features(expected.column("inputs")))


def naming(path):
    return pytest.raises(DamagedStore, match=re.escape(str(path)))


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("kind", READ)
def test_a_reader_names_the_file_and_the_next_build_repairs_it(full, kind, harm):
    HARMS[harm](path := full.stored(kind)[0])
    with naming(path):
        use_everything(full)
    full.build()
    assert len(full.projected()) <= 1
    use_everything(full)
    kd.verify(full.store)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("kind", READ + ONLY_FOR_ZARR)
def test_verify_names_the_file_and_the_next_build_repairs_it(full, kind, harm):
    HARMS[harm](path := full.stored(kind)[0])
    with naming(path):
        kd.verify(full.store)
    full.build()
    kd.verify(full.store)
    use_everything(full)


@pytest.mark.parametrize("harm", HARMS)
def test_damaged_receipts_cost_only_work(full, harm):
    for path in full.stored("receipts/*"):
        HARMS[harm](path)
    use_everything(full)
    full.path("part-0").touch()
    assert (full.build().version, len(full.projected())) == (1, 1)
    use_everything(full)


@pytest.mark.usefixtures("always_packing")
def test_a_build_repairs_damage_that_nobody_has_reported(built):
    for path in built.stored("features/*/c.*")[:2]:
        flip_bit(path)
    built.put("new", seed=9)
    built.check(built.build())
    assert len(built.projected()) == 3
    kd.verify(built.store)


def test_no_flipped_bit_of_a_partition_changes_an_answer(store):
    data = embeddings(rows=6000, width=8, queries=2)
    index = kd.build_index(data.cases, store, targets=data.classes)
    (path,) = store.glob("partitions/*.exact")
    intact, outcomes = path.read_bytes(), set()
    nun = data.cases[data.check(index).nun_rows[0]].tobytes()
    for position in (intact.index(nun) / len(intact) + 1e-5, *np.linspace(0, 1, 24)):
        flip_bit(path, position)  # Under a reader that has checked this file before.
        try:
            data.check(index)
            outcomes.add("not read")
        except DamagedStore:
            outcomes.add("refused")
        path.write_bytes(intact)
    assert outcomes == {"refused", "not read"}


def test_a_lost_manifest_does_not_bring_back_the_version_before(built):
    built.put("new", seed=9)
    built.build()
    (path := built.store / "manifests/00000002.json").unlink()
    for action in (built.open, lambda: kd.gc(built.store, keep_days=0)):
        with naming(path):
            action()
    assert built.build().version == 3
    built.check()


def test_a_damaged_manifest_does_not_let_a_dead_mount_through(built):
    built.put("new", seed=9)
    built.build()
    flip_bit(built.store / "manifests/00000002.json")
    for name in list(built.files)[1:]:
        built.remove(name)
    with pytest.raises(SourceChanged, match="shrunk"):
        built.build()


@pytest.mark.parametrize("kind", ["manifests/*.json", "partitions/*.exact"])
def test_damage_to_an_old_version_fails_verify_until_a_build_has_run(built, kleor, caplog, kind):
    (path,) = built.stored(kind)
    built.put("new", seed=9)
    built.build()
    flip_bit(path)
    assert str(path) in kleor("verify", built.store, status=1)
    with pytest.raises(DamagedStore, match=path.name):
        kd.restore(built.store, 1)

    built.build()
    assert not kd.gc(built.store).versions
    kleor("verify", built.store)
    assert str(path) in caplog.text
    assert str(path) in kleor("verify", built.store, "--version", 1, status=1)
    kd.gc(built.store, keep_days=0)
    assert not built.stored("damage/*")
    built.check()


def test_a_reader_needs_no_right_to_write(built):
    with before_each_step(Mock(side_effect=PermissionError(errno.EROFS, "Read-only"))):
        built.check()
        flip_bit(path := built.stored("partitions/*.cells")[0])
        for action in (built.check, lambda: kd.verify(built.store)):
            with naming(path):
                action()
    assert not built.stored("damage/*")


def test_workers_name_damage_too(built, client):
    (path,) = built.stored("partitions/*.exact")
    flip_bit(path)
    with naming(path):
        built.check(built.open(client=client))
    with naming(path):
        kd.verify(built.store, client=client)
    built.check(built.build(client=client))


def test_a_shard_of_zeros_is_not_damage(world):
    world.put("zeros", seed=0, inputs=np.zeros((12, 6), np.float32))
    world.check(world.build())
    kd.verify(world.store)


def test_a_store_can_be_moved(built, tmp_path):
    built.store = shutil.move(built.store, tmp_path / "moved")
    built.check()
    assert built.build().version == 1


def test_a_newer_format_is_refused_and_left_alone(built):
    (built.store / "manifests/00000002.json").write_text('{"format": 99, "unheard of": []}')
    files = built.stored()
    for action in (
        built.open,
        built.build,
        built.plan,
        lambda: kd.verify(built.store),
        lambda: kd.restore(built.store, 1),
        lambda: kd.gc(built.store, keep_days=0),
    ):
        with pytest.raises(UnsupportedStore, match=r"format 99.*upgrade"):
            action()
    assert built.stored() == files
