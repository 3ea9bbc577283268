import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import kleor_dist as kd
from tests.data import embeddings
from tests.oracle import brute_force

DATA = CASES, CLASSES, QUERIES, TARGETS = embeddings(100, 12)
LABELS, ONE_HOT = np.arange(100), np.eye(3, dtype=np.float32)[CLASSES]
slices = tf.data.Dataset.from_tensor_slices


def check(*datasets, batches_of, rows=100, **options):
    explainer = kd.KLEORGlobalSim(*datasets, k=2, case_returns="all", **options)
    out = explainer(tf.constant(QUERIES), tf.one_hot(TARGETS, 3))
    expected = brute_force(CASES[:rows], CLASSES[:rows], QUERIES, TARGETS, k=2)
    assert_array_equal(out["labels"], expected.rows)
    assert_array_equal(out["nuns"][:, 0], CASES[expected.nun_rows])
    assert explainer.batch_size == batches_of


def test_tensors_and_separate_datasets():
    check(tf.constant(CASES), ONE_HOT, tf.constant(LABELS), batches_of=100)
    check(
        *(slices(each).batch(32) for each in (CASES, ONE_HOT, LABELS)), batches_of=32, batch_size=7
    )
    check(*map(slices, (CASES, ONE_HOT, LABELS)), batches_of=100, batch_size=1000)


def test_columns_come_as_cases_labels_targets():
    check(slices((CASES, LABELS)).batch(32), slices(ONE_HOT).batch(32), batches_of=32)
    together = slices((CASES, LABELS, ONE_HOT))
    check(together, None, batches_of=8, batch_size=8)
    check(together.batch(8).unbatch(), None, batches_of=100)
    check(together.batch(12, drop_remainder=True).prefetch(1), None, batches_of=12, rows=96)
    check(together.take(5).batch(5).concatenate(together.skip(5).batch(40)), None, batches_of=5)


def test_a_reshuffling_dataset_is_read_once_with_its_columns_together():
    check(slices((CASES, LABELS, ONE_HOT)).shuffle(100).batch(10), None, batches_of=10)
    with pytest.raises(ValueError, match="shuffled"):
        kd.KLEORGlobalSim(slices(CASES).shuffle(100).batch(10), slices(ONE_HOT).batch(10))


@pytest.mark.parametrize(
    ("cases", "targets", "cause"),
    [
        ({"x": CASES}, ONE_HOT, "dicts"),
        ((CASES,) * 4, None, "4 columns"),
        ((CASES, LABELS, ONE_HOT), ONE_HOT, "targets_dataset=None"),
    ],
)
def test_bad_datasets(cases, targets, cause):
    with pytest.raises(kd.KleorError, match=cause):
        kd.KLEORGlobalSim(slices(cases).batch(10), targets)


def test_a_distance_written_in_tensorflow():
    def distance(a, b, mask):
        return tf.where(mask, tf.norm(a - b, axis=-1), tf.fill(tf.shape(mask), np.inf))

    check(CASES, ONE_HOT, LABELS, batches_of=100, distance=distance)


@pytest.mark.dev_models
def test_data_loaders():
    torch = pytest.importorskip("torch")
    from torch.utils.data import DataLoader, TensorDataset

    columns = cases, labels, targets = [torch.tensor(x) for x in (CASES, LABELS, ONE_HOT)]
    check(cases.clone().requires_grad_(), targets, labels, batches_of=100)
    check(DataLoader(TensorDataset(*columns), 16, shuffle=True), None, batches_of=16)
    check(*(DataLoader(each, 16) for each in (cases, targets, labels)), batches_of=16)
    with pytest.raises(ValueError, match="shuffled"):
        kd.KLEORGlobalSim(DataLoader(cases, 16, shuffle=True), targets)
