import subprocess
import sys

import numpy as np
import pytest

import kleor_dist as kd
from tests.oracle import assert_same, brute_force


def leading(inputs):
    inputs *= 2  # In place, which must not reach the user's array.
    return inputs[:, :5]


def test_a_callable_is_given_again_and_checked(store, data):
    before = data.cases.copy()
    kd.build_index(data.cases, store, targets=data.classes, projection=leading)
    result = kd.open_index(store, projection=leading).explain(data.queries, data.targets, k=2)
    assert_same(
        result,
        brute_force(before[:, :5] * 2, data.classes, data.queries[:, :5] * 2, data.targets, k=2),
    )
    assert np.array_equal(data.cases, before)
    with pytest.raises(kd.KleorError, match="projection="):
        kd.open_index(store).explain(data.queries, data.targets)
    with pytest.raises(kd.KleorError, match="not the one"):
        kd.open_index(store, projection=lambda inputs: inputs[:, :5])


@pytest.mark.parametrize(
    ("projection", "cause"),
    [
        (lambda inputs: inputs[1:], "one row for each"),
        (lambda inputs: inputs * np.nan, "as projected"),
        (kd.Projection(get_weights=np.ones(7)), "do not fit"),
        ("model.keras", "Projection or a callable"),
    ],
)
def test_a_bad_projection_writes_nothing(store, data, projection, cause):
    with pytest.raises(kd.KleorError, match=cause):
        kd.build_index(data.cases, store, targets=data.classes, projection=projection)
    assert not store.exists()


def test_importing_loads_no_framework_and_no_cuda():
    script = (
        "import sys, kleor_dist as kd; [getattr(kd, name) for name in kd.__all__]\n"
        "print({'keras', 'tensorflow', 'torch', 'cupy', 'numba.cuda', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
