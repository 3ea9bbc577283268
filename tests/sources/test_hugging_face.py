"""Datasets and Parquet files as Hugging Face's library writes them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import kleor_dist as kd
from tests.sources.samples import pictures, row_means

datasets = pytest.importorskip("datasets")
pytestmark = pytest.mark.dev_models
IMAGES, NAMES = pictures(), ["sneaker", "dress"]
LABELS = [0] * 6 + [1] * 6


def labelled(columns, labels=LABELS):
    dataset = datasets.Dataset.from_dict(columns | {"label": labels})
    return dataset.cast_column("label", datasets.ClassLabel(names=NAMES))


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("projection", [None, row_means])
def test_images_with_their_class_names(store, tmp_path, as_file, projection):
    source = labelled({"image": list(map(Image.fromarray, IMAGES))})
    if as_file:
        source.to_parquet(source := tmp_path / "train-00000-of-00001.parquet", batch_size=5)
    index = kd.build_index(source, store, projection=projection, shard_rows=4)
    assert_array_equal(index.cases([11, 2]), IMAGES[[11, 2]])
    assert index.labels([0, 11]).tolist() == index.targets([0, 11]).tolist() == NAMES
    assert index.explain(source).nun_classes.tolist() == ["dress"] * 6 + ["sneaker"] * 6


def test_a_table_whose_classes_are_declared(store):
    source = labelled({"size": np.arange(12.0)}).shuffle(seed=0)
    index = kd.build_index(source, store, targets="label")
    assert index.targets(range(12)).tolist() == [NAMES[n] for n in source["label"]]
    for target in ("sneaker", 0):
        assert index.explain({"size": 1, "label": target}).nun_cases.tolist() == [[6]]
    with pytest.raises(kd.KleorError, match="one split"):
        kd.build_index(datasets.DatasetDict(train=source), store)


def test_minus_one_is_no_label(store):
    index = kd.build_index(labelled({"size": [1, 2, 3]}, [1, -1, 0]), store, targets=[0, 1, 1])
    assert index.labels(range(3)).tolist() == ["dress", None, "sneaker"]
