import numpy as np
import pytest

import kleor_dist as kd


@pytest.fixture
def index(store, data):
    return kd.build_index(data.cases, store, targets=data.classes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 1.5}, "k must be"),
        ({"k": 10**9}, "100,000"),
        ({"method": "nearest"}, "global-sim"),
        ({"exclude": [1]}, "give one for each"),
        ({"exclude": [2000] * 20}, "from 0 to 1999"),
        ({"against": 7}, "No case has class 7"),
        ({"against": 1}, "the query's own class"),
        ({"against": [0, 1]}, "one for each"),
        ({"against": "cat"}, "class ids"),
        ({"against": 7, "method": "similar"}, "counterfactual"),
        ({"targets": None}, "give their targets"),
        ({"targets": ["cat"] * 20}, "class ids"),
        ({"targets": [0]}, "20 queries but 1 targets"),
    ],
)
def test_bad_options_name_the_cause(index, data, options, cause):
    with pytest.raises(kd.KleorError, match=cause):
        index.explain(data.queries, **{"targets": data.targets} | options)


@pytest.mark.parametrize("method", ["global-sim", "sim-miss", "attr-sim", "counterfactual"])
def test_one_class_has_no_nun(store, data, method):
    index = kd.build_index(data.cases, store, targets=np.zeros(2000, int))
    with pytest.raises(ValueError, match="No unlike case"):
        index.explain(data.queries[:1], [0], method=method, exclude=[3])


@pytest.mark.parametrize("distance", ["l2", "Euclidean", 0, 0.5, np.nan, True, None])
def test_an_unknown_distance_writes_nothing(store, data, distance):
    with pytest.raises(kd.KleorError, match="distance must be"):
        kd.build_index(data.cases, store, targets=data.classes, distance=distance)
    assert not store.exists()


def test_a_callable_distance_has_to_be_given_again(store, data):
    def manhattan(point, cases):
        return np.cumsum(np.abs(cases - point.astype(float)), axis=1)[:, -1]

    kd.build_index(data.cases, store, targets=data.classes, distance=manhattan)
    data.check(kd.open_index(store, distance=manhattan), "manhattan", k=2)
    with pytest.raises(kd.KleorError, match="distance="):
        kd.open_index(store).explain(data.queries, data.targets)
    with pytest.raises(kd.KleorError, match="one number"):
        data.check(kd.open_index(store, distance=lambda point, cases: cases - point))
    with pytest.raises(kd.KleorError, match="build it again"):
        kd.open_index(store, distance="cosine")


def test_cuda_without_a_gpu_is_refused_before_any_work(store, data, monkeypatch, client):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(kd.KleorError, match="GPU"):
        kd.build_index(data.cases, store, targets=data.classes, device="cuda")
    with pytest.raises(kd.KleorError, match="device must be"):
        kd.build_index(data.cases, store, targets=data.classes, device="gpu")
    assert not store.exists()
    result = data.check(kd.build_index(data.cases, store, targets=data.classes, client=client))
    assert result.devices == dict.fromkeys(client.nthreads(), "cpu")
