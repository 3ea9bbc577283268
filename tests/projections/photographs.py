"""Crops of scikit-learn's two photographs (by danielbuechele and vultilion, CC BY 2.0)."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images


def save_photographs(folder, count=12, names=("flower", "temple"), seed=0):
    """JPEGs of mixed sizes, some grey and some marked as rotated. Returns their paths in order."""
    random, paths = np.random.default_rng(seed), []
    for name, whole in zip(names, load_sample_images().images[::-1], strict=True):
        (folder / name).mkdir(parents=True)
        for number in range(count // 2):
            height, width = random.integers(150, 380), random.integers(150, 520)
            top, left = random.integers(0, 40), random.integers(0, 110)
            image = Image.fromarray(whole[top : top + height, left : left + width])
            exif = Image.Exif()
            exif[0x0112] = 6 if number == 1 else 1
            paths.append(folder / name / f"{number:03}.jpg")
            image.convert("L" if number == 2 else "RGB").save(paths[-1], exif=exif, quality=85)
    return paths


def assert_features(index, expected):
    """Within 1e-4 of their length."""
    found, expected = index.features.compute(), np.asarray(expected).reshape(len(index), -1)
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < 1e-4


def classes_of(index):
    return index.targets(range(len(index))).tolist()
