"""A PyTorch module gives what it gives in its user's own `DataLoader` loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kleor_dist as kd
from kleor_dist.errors import ModelError
from tests.projections.photographs import assert_features, classes_of

torch = pytest.importorskip("torch")
vision = pytest.importorskip("torchvision")
pytestmark = pytest.mark.dev_models
nn, transforms = torch.nn, vision.transforms
ROWS = np.random.default_rng(0).standard_normal((50, 6), np.float32)
NORMALISE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CROP = transforms.Compose([transforms.Resize(40), transforms.CenterCrop(32), transforms.ToTensor()])


@pytest.fixture
def module():
    torch.manual_seed(0)
    steps = nn.Conv2d(3, 6, 3, 2), nn.BatchNorm2d(6), nn.ReLU(True), nn.Flatten()
    module = nn.Sequential(*steps, nn.Dropout(), nn.Linear(6 * 15 * 15, 5))
    module(torch.rand(8, 3, 32, 32))  # So that its normalisation does something.
    return module


def projection(module, **options):
    return kd.LatentSpaceProjection(module, "penultimate", **options)


def check(index, module, dataset, body=None):
    batch = torch.stack([image for image, _ in dataset])
    with torch.no_grad():
        assert_features(index, (body or module.eval()[:-1])(batch))
        chances = module(batch).softmax(1)
    assert classes_of(index) == chances.argmax(1).tolist()
    assert_allclose(index.confidence(range(len(index))), chances.amax(1), atol=1e-4)


def test_the_users_transform(photographs, store, module, client, tmp_path):
    threads, given = torch.get_num_threads(), projection(module, transform=CROP)
    kd.build_index(photographs, store, projection=given, client=client)
    index = kd.open_index(store, projection=given)
    check(index, module, vision.datasets.ImageFolder(photographs, CROP))
    result = index.explain(photographs, method="similar")
    assert not result.distances.any()
    result.save_report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<img") == 24
    assert torch.get_num_threads() == threads
    other = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
    with pytest.raises(kd.KleorError, match="not the one"):
        kd.open_index(store, projection=projection(module, transform=other))


def test_without_a_transform_images_arrive_channels_first(photographs, store, module):
    with pytest.raises(kd.KleorError, match="transform"):
        kd.build_index(photographs, store, projection=projection(module), preprocess="imagenet")
    index = kd.build_index(
        photographs,
        store,
        projection=projection(module),
        preprocess="imagenet",
        image_size=(32, 32),
    )
    usual = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor(), NORMALISE])
    check(index, module, vision.datasets.ImageFolder(photographs, usual))


def test_a_timm_model_gets_its_own_transform(photographs, store):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=4).eval()
    index = kd.build_index(photographs, store, projection=projection(model), preprocess="imagenet")
    own = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def body(batch):
        return model.forward_head(model.forward_features(batch), pre_logits=True)

    check(index, model, vision.datasets.ImageFolder(photographs, own), body)


@pytest.mark.parametrize("in_the_dataset", [False, True])
def test_a_dataset_is_a_source(photographs, store, module, in_the_dataset, tmp_path):
    dataset = vision.datasets.ImageFolder(photographs, CROP if in_the_dataset else None)
    given = projection(module, transform=None if in_the_dataset else CROP)
    index = kd.build_index(dataset, store, projection=given, shard_rows=5)
    check(index, module, vision.datasets.ImageFolder(photographs, CROP))
    assert index.labels([0, 11]).tolist() == ["flower", "temple"]
    result = index.explain(torch.utils.data.Subset(dataset, [7, 2]), method="similar")
    assert (result.rows.tolist(), result.distances.any()) == ([[7], [2]], False)
    result.save_report(tmp_path / "report.html")


def test_augmenting_and_failing_are_refused(photographs, store, module):
    flips = transforms.Compose([transforms.RandomRotation(90), CROP])
    with pytest.raises(kd.KleorError, match="as when it augments"):
        kd.build_index(
            vision.datasets.ImageFolder(photographs, flips), store, projection=projection(module)
        )
    with pytest.raises(kd.KleorError, match="Two passes"):
        kd.build_index(photographs, store, projection=projection(module, transform=flips))
    with pytest.raises(ModelError, match=r"flower/000\.jpg.*RuntimeError"):
        kd.build_index(photographs, store, projection=projection(nn.Linear(3, 2), transform=CROP))
    with pytest.raises(kd.KleorError, match=r"loader\.dataset"):
        kd.build_index(torch.utils.data.DataLoader(ROWS), store)


class Wrapped(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.body, self.wrap = nn.Linear(4, 3), nn.Linear(6, 4), wrap

    def forward(self, rows):
        return self.wrap(self.head(hidden := self.body(rows).relu()), hidden)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits, hidden: (hidden, logits),
        lambda logits, hidden: {"embedding": hidden, "scores": logits.softmax(1), "loss": None},
        lambda logits, hidden: logits.log_softmax(1),
    ],
)
def test_tuples_and_dicts_of_outputs(store, wrap):
    index, plain = (
        kd.build_index(ROWS, store, projection=projection(Wrapped(wrap))),
        Wrapped(lambda *a: a),
    )
    logits, hidden = (each.detach() for each in plain(torch.tensor(ROWS)))
    assert_allclose(index.features, hidden, atol=1e-6)
    assert_allclose(index.confidence(range(50)), logits.softmax(1).amax(1), atol=1e-6)
    assert classes_of(index) == logits.argmax(1).tolist()


@pytest.mark.parametrize(
    ("wrap", "advice"),
    [
        (lambda logits, _: logits.sigmoid(), "several labels"),
        (lambda logits, _: logits.tanh(), "unclear meaning"),
        (lambda logits, _: logits[:, 0], "thresholds"),
        (lambda logits, _: (logits, logits.softmax(1)), "name the one"),
    ],
)
def test_an_unclear_output_is_refused(store, wrap, advice):
    with pytest.raises(kd.KleorError, match=advice):
        kd.build_index(ROWS, store, projection=projection(Wrapped(wrap)))


def test_a_backbone_predicts_nothing(photographs, store):
    backbone = nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    index = kd.build_index(photographs, store, projection=projection(backbone, transform=CROP))
    assert (classes_of(index), index.features.shape) == (["flower"] * 6 + ["temple"] * 6, (12, 64))


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_an_embedding_takes_ids(store, dtype):
    ids = np.random.default_rng(0).integers(0, 9, (40, 3))
    module = nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Linear(12, 2))
    index = kd.build_index(ids.astype(dtype), store, projection=projection(module))
    assert_array_equal(
        index.explain(ids, method="similar").targets, module(torch.tensor(ids)).argmax(1)
    )
