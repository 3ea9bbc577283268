"""A source folder, its store, and what the oracle should be told of them."""

import os
import time
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import kleor_dist as kd
from tests.data import Data
from tests.oracle import assert_same, brute_force

WIDTH, CLASSES, K = 6, 3, 3
DAY = 86_400


def cases_of(seed, rows=12):
    """Small whole numbers: ties abound, and every projection here is exact."""
    inputs = np.random.default_rng(seed).integers(-4, 5, (rows, WIDTH)).astype(np.float32)
    return {"inputs": inputs, "targets": (np.arange(rows) + seed) % CLASSES}


QUERIES = cases_of(10**6, rows=9)


class Stretch:
    """A projection that logs each shard it is given, in whichever process it runs."""

    PROBE_ROWS = 4  # No shard here is so small.

    def __init__(self, log, factor):
        self.log, self.factor = log, factor

    def __call__(self, inputs):
        if len(inputs) not in (self.PROBE_ROWS, len(QUERIES["inputs"])):
            with open(self.log, "a") as log:
                print(hash(tuple(inputs.ravel().tolist())), file=log)
        return self.features(inputs)

    def features(self, inputs):
        return inputs * np.array([self.factor, 1, 1, 1, 1, 1], np.float32)


class World:
    def __init__(self, folder, store=None):
        self.folder = Path(folder)
        self.source = self.folder / "source"
        self.source.mkdir(parents=True)
        self.store = store or self.folder / "cases.zarr"
        self.files, self.ever_put = {}, []
        self.distance = "euclidean"
        self.retrain(2)

    def retrain(self, factor):
        self.projection = Stretch(self.folder / "projected.log", factor)

    def put(self, name, seed, rows=12, **columns):
        self.files[name] = cases_of(seed, rows) | columns
        self.ever_put.append(self.files[name]["inputs"])
        # Renamed into place, as a build may be listing the folder.
        np.savez(draft := self.folder / f"{name}.npz", **self.files[name])
        draft.replace(self.path(name))

    def fill(self, count):
        for seed in range(count):
            self.put(f"part-{seed:03d}", seed)
        return self

    def remove(self, name):
        del self.files[name]
        self.path(name).unlink()

    def path(self, name):
        return self.source / f"{name}.npz"

    def build(self, action=None, **options):
        defaults = {
            "projection": self.projection,
            "projection_version": str(self.projection.factor),
            "distance": self.distance,
        }
        return (action or kd.build_index)(self.source, self.store, **defaults | options)

    def plan(self, **options):
        return self.build(kd.plan_index, **options)

    def open(self, **options):
        return kd.open_index(self.store, **{"projection": self.projection} | options)

    def projected(self):
        """The shards that have gone through the projection since this was last asked."""
        log = self.projection.log
        lines = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return lines

    def snapshot(self):
        return Snapshot(dict(self.files), self.projection, self.distance)

    def check(self, index=None):
        self.snapshot().check(self.open() if index is None else index)

    def stored(self, pattern="**/*"):
        return sorted(path for path in self.store.glob(pattern) if path.is_file())

    def pass_time(self, seconds, pattern="**/*"):
        for path in self.stored(pattern):
            then = min(path.stat().st_mtime, time.time()) - seconds
            os.utime(path, (then, then))

    def expire_leases(self):
        self.pass_time(3600, "leases/*")


class Snapshot:
    """What a version built at one moment must answer."""

    def __init__(self, files, projection, distance):
        self.files, self.projection, self.distance = files, projection, distance

    def column(self, name):
        return np.concatenate([self.files[file][name] for file in sorted(self.files)])

    def explain(self, index):
        """Compare a search with the oracle's."""
        features = self.projection.features
        data = Data(
            features(self.column("inputs")),
            self.column("targets"),
            features(QUERIES["inputs"]),
            QUERIES["targets"],
        )
        result = index.explain(QUERIES["inputs"], data.targets, k=K, method="sim-miss")
        assert_same(result, brute_force(*data, k=K, method="sim-miss", distance=self.distance))
        assert result.version == index.version
        return result

    def check(self, index):
        result = self.explain(index)
        ids = [
            f"{name}.npz:{offset}"
            for name in sorted(self.files)
            for offset in range(len(self.files[name]["inputs"]))
        ]
        assert_array_equal(result.ids, np.array(ids)[result.rows])
        assert_array_equal(index.targets(np.arange(len(index))), self.column("targets"))


def flip_bit(path, position=0.5):
    content = bytearray(path.read_bytes())
    content[int(position * (len(content) - 1))] ^= 0x10
    path.write_bytes(content)


def files_holding(folder, traces):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    contents = ((path, path.read_bytes()) for path in files)
    return [path for path, content in contents if any(trace in content for trace in traces)]
