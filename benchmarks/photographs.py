"""JPEGs of about 500 x 375, cut from scikit-learn's two photographs or else from Matplotlib's."""

import numpy as np
from PIL import Image

SIZE = 224, 224


def _originals():
    try:
        from sklearn.datasets import load_sample_images
    except ImportError:
        from matplotlib.cbook import get_sample_data

        return [Image.open(get_sample_data("grace_hopper.jpg")).resize((640, 750))] * 2
    return list(map(Image.fromarray, load_sample_images().images))


def save_photographs(folder, count, distinct=1000):
    """Past `distinct`, each is an earlier one with other bytes after its end."""
    random, originals, paths = np.random.default_rng(0), _originals(), []
    for number in range(count):
        paths.append(path := folder / f"class-{number % 2}/{number:06}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        if number >= distinct:
            path.write_bytes(paths[number % distinct].read_bytes() + b"%d" % number)
            continue
        left, top, width, height = random.integers((0, 0, 470, 355), (100, 30, 530, 395)).tolist()
        originals[number % 2].crop((left, top, left + width, top + height)).save(path, quality=90)
    return folder
