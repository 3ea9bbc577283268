"""Frequent appends cost little room, and change no answer."""

import numpy as np
import pandas as pd
import pytest

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.store.merging import left_unmerged
from tests.oracle import assert_same
from tests.schema.tables import CATEGORIES, NUMBERS, customers
from tests.search.strategies import METHODS
from tests.sources.samples import expected_for
from tests.store.world import World


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_500_appends_merge_into_few_files_and_rewrite_little():
    sizes, written = {}, 0
    for number in range(500):
        kept = left_unmerged(sizes, 1)
        sizes = {key: sizes[key] for key in kept}
        sizes[number] = number + 1 - sum(sizes.values())
        written += sizes[number]
        assert len(sizes) <= 7
    assert written < 7 * 500


def test_every_version_of_a_growing_table_fits_in_ten_times_the_source(tmp_path, store):
    """Each day brings a new latest date and a new category, and often another extreme."""
    (source := tmp_path / "source").mkdir()
    for day in range(100):
        table = pd.DataFrame(np.random.default_rng(day).normal(size=(200, 8))).add_prefix("x")
        table = table.assign(day=day, shop=f"shop{-day % 97}", targets=np.arange(200) % 2)
        table.to_csv(source / f"{day:03d}.csv", index=False)
        index = kd.build_index(source, store)
    assert size_of(store) < 10 * size_of(source)
    fresh = kd.build_index(source, tmp_path / "fresh")
    assert_same(index.explain(table[:20], k=3), fresh.explain(table[:20], k=3))


def test_loose_shards_are_searched_and_then_packed(tmp_path, client, monkeypatch):
    monkeypatch.setattr(pack, "_MOST_LOOSE_SHARDS", 2)
    world = World(tmp_path).fill(8)
    world.build()
    built = []
    for seed in range(8, 14):
        world.put(f"part-{seed:03d}", seed)
        world.check(index := world.build())
        world.check(world.open(client=client))
        assert len(index.audit()) == len(index)
        built.append(index.last_build.partitions_built)
    assert built == [0, 0, 1, 0, 0, 1]


@pytest.fixture
def grown(tmp_path, store):
    """A table with a second file, which widens two ranges by a quarter and adds a first city."""

    def build(distance):
        first, added = customers(3000), customers(40, seed=2)
        added.loc[0, "age"] = first["age"].max() + (first["age"].max() - first["age"].min()) // 4
        added.loc[1, "pay"] = first["pay"].min() - (first["pay"].max() - first["pay"].min()) / 4
        added.loc[2, "city"] = "Aachen"
        (source := tmp_path / "source").mkdir()
        for number, table in enumerate([first, added]):
            table.to_parquet(source / f"{number}.parquet")
            index = kd.build_index(source, store, targets="predicted", distance=distance)
        assert (index.last_build.partitions_built, index.last_build.rescaled_columns) == (0, ())
        return index, pd.concat([first, added], ignore_index=True)

    return build


@pytest.mark.parametrize("distance", ["euclidean", "manhattan", 3])
def test_a_partition_outlasts_a_wider_range_and_a_new_category(grown, distance):
    index, cases = grown(distance)
    asked = pd.concat([customers(40, seed=1, gaps=0.2), cases[3000:3003]], ignore_index=True)
    for method in METHODS:
        options = {"method": method, "k": 9}
        columns = NUMBERS, CATEGORIES
        expected = expected_for(cases, asked, columns=columns, distance=distance, **options)
        assert_same(index.explain(asked, **options), expected)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_a_column_that_goes_on_growing(tmp_path, store, gaps):
    (source := tmp_path / "source").mkdir()
    tables, asked, relaid = [], customers(20, seed=99, gaps=0.3), []
    for step, age in enumerate([80, 300, -200, -400, -900]):
        tables.append(customers(600, seed=step, gaps=gaps))
        tables[-1].loc[0, "age"] = age
        tables[-1].to_parquet(source / f"{step}.parquet")
        index = kd.build_index(source, store, targets="predicted")
        relaid.append("age" in index.last_build.rescaled_columns)
        cases = pd.concat(tables, ignore_index=True)
        expected = expected_for(cases, asked, columns=(NUMBERS, CATEGORIES), k=9, method="sim-miss")
        assert_same(index.explain(asked, k=9, method="sim-miss"), expected)
    assert relaid == [False, True, False, False, True]


def test_without_the_allowance_for_growth_answers_are_wrong(tmp_path, store, monkeypatch):
    points = pd.DataFrame(np.random.default_rng(0).random((3100, 2)), columns=["a", "b"])
    points.loc[3000] = 1.25
    (source := tmp_path / "source").mkdir()
    for number, table in enumerate([points[:3000], points[3000:3001]]):
        table.to_parquet(source / f"{number}.parquet")
        right = kd.build_index(source, store).explain(points[3001:], method="similar", k=20)
    fresh = kd.build_index(source, tmp_path / "fresh")
    assert_same(right, fresh.explain(points[3001:], method="similar", k=20))
    monkeypatch.setattr("kleor_dist.schema.features.growth_of", lambda column: 1.0)
    wrong = kd.open_index(store).explain(points[3001:], method="similar", k=20)
    assert (wrong.rows != right.rows).any()
