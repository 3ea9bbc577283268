"""Every array that Xplique gave for the files in tests/golden."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kleor_dist as kd

GOLDEN = Path(__file__).parents[1] / "golden"
EXPLAINERS = {"sim_miss": kd.KLEORSimMiss, "global_sim": kd.KLEORGlobalSim}


def compare(golden, prefix, explainer_class, **options):
    batch_size = int(golden["batch_size"])
    columns = golden["cases"], golden["case_targets"], golden["labels"]
    explainer = explainer_class(*columns, k=3, case_returns="all", batch_size=batch_size, **options)
    explainer.returns = [*explainer.returns, "indices"]
    out = explainer(golden["queries"], golden["query_targets"])
    expected = {
        name.removeprefix(prefix): golden[name] for name in golden if name.startswith(prefix)
    }

    def flat(pairs):
        return np.where(pairs[..., 0] < 0, -1, pairs[..., 0] * batch_size + pairs[..., 1])

    out |= {"indices": flat(out["indices"]), "nun_rows": flat(out["nuns_indices"])}
    # Two rows for query 13 lie 5e-8 apart, which is below the float32 noise of a gradient.
    clear = np.arange(len(golden["queries"])) != (13 if "hadamard" in prefix else -1)
    assert_array_equal(np.sort(out["indices"]), np.sort(expected["indices"]))
    assert len(expected) == 7
    for name, values in expected.items():
        assert_allclose(out[name][clear], values[clear], rtol=1e-5, atol=1e-5, err_msg=name)
    found = expected["indices"] >= 0
    assert_array_equal(out["examples"][:, 0], golden["queries"])
    assert_array_equal(out["examples"][:, 1:][found], golden["cases"][out["indices"][found]])
    assert_array_equal(out["nuns"], golden["cases"][expected["nun_rows"]])


@pytest.mark.parametrize("name", ["breast_cancer", "digits"])
@pytest.mark.parametrize("method", EXPLAINERS)
@pytest.mark.parametrize("distance", ["euclidean", "manhattan", "cosine", "chebyshev", 3])
def test_tables(name, method, distance):
    golden = dict(np.load(GOLDEN / f"{name}.npz"))
    compare(golden, f"{method}__{distance}__", EXPLAINERS[method], distance=distance)


@pytest.mark.parametrize(
    ("name", "kind", "layer"),
    [
        ("latent_last_conv", kd.LatentSpaceProjection, "last_conv"),
        ("latent_minus1", kd.LatentSpaceProjection, -1),
        ("latent_embedding", kd.LatentSpaceProjection, "embedding"),
        ("hadamard_embedding", kd.HadamardProjection, "embedding"),
    ],
)
def test_projections(name, kind, layer):
    golden = dict(np.load(GOLDEN / "latent/expected.npz"))
    projection = kind(GOLDEN / "latent/model.keras", layer)
    projected = projection(golden["queries"], golden["query_targets"]).numpy()
    assert_allclose(projected, golden[f"{name}__projected_queries"], rtol=1e-4, atol=1e-5)
    compare(golden, f"{name}__global_sim__euclidean__", kd.KLEORGlobalSim, projection=projection)
