"""Features with labels of which some are wrong, made once and cached.

CIFAR-10N (Wei and others, 2022) has the errors of real annotators. Put its `CIFAR-10_human.pt` in
`cifar/` of the cache, beside `train/CLASS/NNNN.jpg`, where case i is the n-th file of its true
class. The other errors are planted.
"""

from collections import Counter

import numpy as np
from PIL import Image

from benchmarks import workloads

CIFAR = workloads.CACHE / "cifar"
ROWS = 20_000


def _cached(name, make):
    if not (path := workloads.CACHE / f"{name}.npy").exists():
        np.save(path, make())
    return np.load(path)


def _cifar_labels():
    import torch

    safe = [np.ndarray, np.dtype, np.dtypes.Int64DType]
    safe.append((np.zeros(0).__reduce__()[0], "numpy.core.multiarray._reconstruct"))
    with torch.serialization.safe_globals(safe):
        return {name: each[:ROWS] for name, each in torch.load(CIFAR / "CIFAR-10_human.pt").items()}


def _cifar_features():
    """Through DINOv2-small at 112 pixels."""
    import torch
    from transformers import AutoModel

    folders, seen, paths = sorted((CIFAR / "train").iterdir()), Counter(), []
    for label in _cifar_labels()["clean_label"]:
        paths.append(folders[label] / f"{seen[label]:04}.jpg")
        seen[label] += 1
    model, features = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
    mean, spread = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    for start in range(0, ROWS, 50):
        images = [
            Image.open(p).resize((112, 112), Image.BICUBIC) for p in paths[start : start + 50]
        ]
        pixels = (np.stack(images) / np.float32(255) - mean) / spread
        with torch.inference_mode():
            features.append(
                model(torch.from_numpy(pixels).permute(0, 3, 1, 2)).pooler_output.numpy()
            )
    return np.concatenate(features)


def _glosses():
    """Of WordNet's nouns and verbs, with their lexicographers' files as classes."""
    texts, files = workloads.glosses()
    chosen = np.random.default_rng(0).choice(len(texts), ROWS // 2, replace=False)
    return [texts[n] for n in chosen], np.unique(np.asarray(files)[chosen], return_inverse=True)[1]


def _gloss_features():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(_glosses()[0])


def planted(truth, share, features=None):
    """To any other class; or given the features, to the one whose mean is nearest."""
    random, count = np.random.default_rng(0), truth.max() + 1
    others = (truth + random.integers(1, count, len(truth))) % count
    if features is not None:
        means = np.array([features[truth == each].mean(axis=0) for each in range(count)])
        remoteness = (means**2).sum(axis=1) - 2 * features @ means.T
        remoteness[np.arange(len(truth)), truth] = np.inf
        others = remoteness.argmin(axis=1)
    return np.where(random.random(len(truth)) < share, others, truth)


def sets():
    """Each one's name, features, labels and true classes."""
    features, labels = _cached("cifar-dinov2", _cifar_features), _cifar_labels()
    names = {"aggre_label": "aggregate", "random_label1": "one annotator", "worse_label": "worst"}
    for key, name in names.items():
        yield f"CIFAR-10N, {name}", features, labels[key], labels["clean_label"]
    features, truth = _cached("glosses-minilm", _gloss_features), _glosses()[1]
    yield "Glosses through MiniLM, planted", features, planted(truth, 0.2), truth
    yield "The same, planted in the nearest class", features, planted(truth, 0.2, features), truth
    images, truth = (each[:ROWS] for each in workloads.fashion("train"))
    truth = truth.astype(np.int64)
    yield "Fashion-MNIST's pixels, planted", images.reshape(ROWS, -1), planted(truth, 0.05), truth
