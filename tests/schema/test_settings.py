"""A rerun keeps the last build's settings."""

import inspect
import json

import numpy as np
import pytest

import kleor_dist as kd
from kleor_dist.build.options import BuildOptions
from kleor_dist.options import options_of
from tests.sources.samples import patients
from tests.store import specimen

SETTINGS = (
    *("--target", "predicted", "--id", "patient", "--distance", "manhattan", "--no-scale"),
    *("--features", "glucose,floor", "--features", "city", "--categorical", "floor"),
    *("--weights", "glucose=2", "--metadata", "income", "--missing", "-1", "--shard-rows", 50),
)


@pytest.fixture
def table(tmp_path):
    patients().to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


@pytest.fixture
def index_again(kleor, table, store):
    kleor("index", table, store, *SETTINGS)
    return lambda *options: json.loads(kleor("index", table, store, "--json", *options))


def test_the_settings_hold(index_again, table, store):
    info = index_again()
    assert (info["version"], info["changed_settings"]) == (1, [])
    patients(130).to_csv(table, index=False)
    index = kd.build_index(table, store)
    info = index.info()
    assert (index.columns, index.ids([129]), info["shards"]) == (
        ("glucose", "floor", "city"),
        "129",
        3,
    )
    assert (info["distance"], info["categorical"], info["weights"]) == (
        "manhattan",
        ("floor", "city"),
        {"glucose": 2},
    )


def test_each_change_is_printed(index_again, kleor, table, store, caplog):
    assert index_again("--distance", "3", "--scale", "--weights", "")["changed_settings"] == [
        "weights: from glucose=2.0 to none",
        "scale: from False to True",
        "distance: from manhattan to minkowski-3",
    ]
    assert "metadata: from income to none" in kleor("index", table, store, "--metadata", "")
    kd.build_index(table, store, distance="chebyshev")
    assert "Changed distance: from minkowski-3 to chebyshev." in caplog.text


def test_thresholds_go_with_their_targets(index_of):
    text = "x,p,y\n1,0.2,0\n2,0.9,1\n"
    assert index_of(text, targets="p", thresholds=[0.3, 0.7]).info()["thresholds"] == (0.3, 0.7)
    assert index_of(text, targets="y").info()["classes"] == {"0": 1, "1": 1}


def test_reset_forgets_them(index_again):
    info = index_again("--reset", "--target", "predicted", "--id", "patient")
    assert (info["distance"], info["metadata"], len(info["columns"])) == ("euclidean", [], 6)
    assert len(info["changed_settings"]) == 8


def test_a_job_file_inherits_nothing(index_again, kleor, tmp_path):
    (job := tmp_path / "job.toml").write_text(
        'store = "cases.zarr"\n[index]\nsource = "t.csv"\ntargets = "predicted"\n'
        'weights = {income = 3}\nmissing = {glucose = [70, 71]}\nmetadata = ["truth"]'
    )
    info = json.loads(kleor("run", job))["index"]
    assert (info["distance"], info["weights"], info["metadata"]) == (
        "euclidean",
        {"income": 3},
        ["truth"],
    )
    assert "distance: from manhattan to euclidean" in info["changed_settings"]
    assert list(info["missing_values"]) == ["glucose"]


def test_a_column_that_only_the_last_build_named_is_explained(index_again, store):
    with pytest.raises(kd.KleorError, match=r"'predicted'.*last build's.* targets.*--reset"):
        kd.build_index(patients().drop(columns="predicted"), store)


def test_the_model_holds(kleor, store, tmp_path):
    pets, model = specimen.save_images(tmp_path), tmp_path / "m.keras"
    specimen.image_classifier().model.save(model)
    kleor("index", pets, store, "--model", model, "--layer", "logits", "--preprocess", "0-1")
    (pets / "dog/011.png").rename(pets / "dog/012.png")
    model.rename(moved := tmp_path / "moved.keras")
    info = json.loads(kleor("index", pets, store, "--json"))
    assert (
        info["features"],
        info["preprocess"],
        info["shards_projected"],
        info["changed_settings"],
    ) == (3, "0-1", 0, [])
    info = json.loads(kleor("index", pets, store, "--json", "--model", moved))
    assert (info["features"], info["shards_projected"]) == (3, 0)
    assert "projection: from m.keras, layer logits to none" in kleor(
        "index", pets, store, "--model", ""
    )


@pytest.mark.parametrize(
    "given",
    [
        {"projection": np.negative},
        {"distance": lambda point, cases: np.abs(cases - point).sum(axis=1)},
        {"labels": [5, 6]},
        {"ids": ["a", "b"]},
    ],
)
def test_what_no_store_holds_is_asked_for(store, given):
    kd.build_index(np.eye(2), store, targets=[0, 1], **given)
    (name,) = given
    for run in (kd.build_index, kd.plan_index):
        with pytest.raises(kd.KleorError, match=f"Give {name} again.*--reset"):
            run(np.eye(2), store, targets=[0, 1])
    assert kd.build_index(np.eye(2), store, targets=[0, 1], reset=True).version == 2


def test_a_file_of_targets_holds(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", [0, 1])
    kd.build_index(np.eye(2), store, targets="y.npy")
    np.save("y.npy", [1, 0])
    monkeypatch.chdir("/")
    assert kd.build_index(np.eye(2), store).targets([0, 1]).tolist() == [1, 0]


def test_restoring_a_version_restores_its_settings(index_again, store):
    index_again("--distance", "chebyshev")
    kd.restore(store, 1)
    assert index_again()["distance"] == "manhattan"


def test_each_option_is_a_documented_keyword():
    for name in options_of(BuildOptions):
        assert name in inspect.signature(kd.build_index).parameters
        assert f"{name}: " in kd.build_index.__doc__
    with pytest.raises(TypeError, match="wieghts"):
        kd.build_index(np.eye(2), "nowhere", wieghts={})
