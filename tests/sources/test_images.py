import io
import json
import os
import tarfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import kleor_dist as kd
from kleor_dist.errors import SourceChanged, StorageError
from kleor_dist.images import decoding
from tests.oracle import assert_same, brute_force
from tests.sources.samples import pictures, png, row_means, save_pictures

IMAGES, KINDS = pictures(), np.repeat(["cat", "dog"], 6)


@pytest.fixture
def folder(tmp_path):
    save_pictures(tmp_path / "pets", IMAGES)
    return tmp_path / "pets"


def save_tar(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


@pytest.mark.parametrize("on_workers", [False, True])
def test_the_sub_folder_is_the_label_and_strays_are_passed_over(
    folder, store, tmp_path, on_workers, request
):
    for stray in (".DS_Store", "cat/._000.png", "cat/Thumbs.db", "labels.csv"):
        (folder / stray).write_text("stray")
    client = request.getfixturevalue("client") if on_workers else None
    index = kd.build_index(folder, store, shard_rows=5, client=client)
    assert_array_equal(index.cases(range(12)), IMAGES)
    assert_array_equal(index.labels(range(12)), KINDS)
    assert index.ids([7]) == "dog/007.png"

    save_pictures(tmp_path / "new", queries := pictures(4, seed=1))
    expected = brute_force(IMAGES, KINDS, queries, KINDS[4:8], k=2)
    assert_same(index.explain(tmp_path / "new", k=2), expected)


def test_every_mode_and_rotation_reads_alike(store, tmp_path):
    grey = Image.fromarray(IMAGES[0, ..., 0])
    turned = Image.Exif()
    turned[0x0112] = 6
    (folder := tmp_path / "images" / "a").mkdir(parents=True)
    for mode in ("L", "LA", "P", "RGB", "RGBA"):
        grey.convert(mode).save(folder / f"{mode}.PNG")
    grey.save(folder / "grey.bmp")
    grey.convert("CMYK").save(folder / "print.tiff")
    grey.rotate(90, expand=True).save(folder / "0-turned.png", exif=turned)
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(folder / "deep.png")
    index = kd.build_index(tmp_path / "images", store)
    assert_array_equal(index.cases(range(len(index))), [np.asarray(grey.convert("RGB"))] * 9)


def test_one_new_image_changes_one_shard(folder, store):
    options = {"projection": row_means, "projection_version": "1", "shard_rows": 3}
    kd.build_index(folder, store, **options)
    for seed, name in enumerate(["cat/0.png", "cat/004b.png", "dog/999.png"], 1):
        Image.fromarray(pictures(1, seed)[0]).resize((30 + seed, 7)).save(folder / name)
        counts = kd.build_index(folder, store, **options).last_build
        assert (counts.shards_projected, counts.shards_reused) == (1, 3)
    (folder / "dog/006.png").unlink()
    index = kd.build_index(folder, store, **options)
    assert index.last_build.shards_projected == 1
    names = sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))
    assert index.ids(range(len(index))).tolist() == names


@pytest.mark.parametrize("content", [b"", b"<html>", png(IMAGES[0])[:150]])
def test_an_unreadable_image_is_named_or_skipped(kleor, folder, store, content):
    (folder / "cat/000.png").write_bytes(content)
    assert "cat/000.png" in kleor("index", folder, store, status=2)
    assert "cat/000.png (row 0)" in kleor("index", folder, store, "--on-error", "skip")
    found = kd.open_index(store).explain(IMAGES[:1], method="similar", k=12).rows
    assert sorted(found[0]) == [-1, *range(1, 12)]

    (folder / "cat/000.png").write_bytes(png(IMAGES[0]))
    assert not kd.build_index(folder, store, on_error="skip").skipped


def test_limits(folder, store, monkeypatch):
    with pytest.raises(kd.KleorError, match="smaller image_size"):
        kd.build_index(folder, store, image_size=(1000, 1000))
    monkeypatch.setattr(decoding, "MAX_IMAGE_PIXELS", 79)
    with pytest.raises(kd.KleorError, match=r"000\.png: it exceeds the limit of 79 pixels"):
        kd.build_index(folder, store)


def test_an_image_outside_the_classes_is_named(folder, store):
    (folder / "cover.png").write_bytes(png(IMAGES[0]))
    with pytest.raises(kd.KleorError, match=r"cover\.png has none of the labels"):
        kd.build_index(folder, store)
    flat = kd.build_index(folder / "cat", store)
    assert flat.explain(IMAGES[3:4], method="similar").rows == 3
    with pytest.raises(kd.KleorError, match="a sub-folder for each class"):
        flat.explain(IMAGES[:1], ["cat"])


def test_a_page_decodes_only_its_images_and_never_a_wrong_one(folder, store, monkeypatch):
    index = kd.build_index(folder, store, projection=row_means)
    (folder / "cat/001.png").write_bytes(png(IMAGES[9]))
    (folder / "cat/002.png").unlink()
    opened, original = [], Image.open
    monkeypatch.setattr(Image, "open", lambda *a, **k: opened.append(1) or original(*a, **k))
    assert_array_equal(index.cases([7, 0, 7]), IMAGES[[7, 0, 7]])
    assert len(opened) == 2
    for row in (1, 2):
        with pytest.raises(SourceChanged, match=f"00{row}.png"):
            index.cases([row])


@pytest.mark.parametrize(
    ("preprocess", "expected"),
    [
        ("none", IMAGES),
        ("0-1", IMAGES / 255),
        ("imagenet", (IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        (lambda pixels: pixels - 128, IMAGES - 128.0),
    ],
)
def test_preprocess_is_applied_to_queries(folder, store, preprocess, expected):
    built = kd.build_index(folder, store, projection=row_means, preprocess=preprocess)
    assert_allclose(built.features, row_means(expected), atol=1e-4)
    again = {"preprocess": preprocess} if callable(preprocess) else {}
    index = kd.open_index(store, projection=row_means, **again)
    for queries in (folder, IMAGES):
        assert not index.explain(queries, method="similar").distances.any()
    with pytest.raises(kd.KleorError, match="0 to 255"):
        index.explain(IMAGES / 255, KINDS)
    with pytest.raises(kd.KleorError, match="not the one"):
        kd.open_index(store, projection=row_means, preprocess=np.sqrt)


def test_a_model_sizes_the_images_and_predicts(kleor, folder, store, tmp_path):
    import keras

    keras.utils.set_random_seed(1)
    layers = [keras.Input((4, 5, 1)), keras.layers.Flatten(), keras.layers.Dense(3)]
    (model := keras.Sequential(layers)).save(tmp_path / "m.keras")
    indexing = "index", folder, store, "--model", tmp_path / "m.keras"
    assert "--preprocess" in kleor(*indexing, status=2)
    kleor(*indexing, "--preprocess", "none")
    assert json.loads(kleor(*indexing, "--preprocess", "0-1", "--json"))["shards_projected"] == 1

    index = kd.open_index(store)
    pixels = index.cases(range(12)).data
    assert_allclose(index.features, pixels.reshape(12, 20) / 255, atol=0.51 / 255)
    result = index.explain(folder, method="similar")
    assert_array_equal(result.targets, np.argmax(model(pixels / 255), axis=1))
    assert_array_equal(result.classes[:, 0], result.targets)
    assert_array_equal(result.labels[:, 0], KINDS)
    assert not result.distances.any()


def test_images_are_no_queries_for_an_index_of_arrays(folder, store):
    index = kd.build_index(IMAGES / 255, store, targets=KINDS)
    with pytest.raises(kd.KleorError, match="not image files"):
        index.explain(folder)


@pytest.mark.parametrize("name", ["shard.tar", "shard.tar.gz"])
def test_webdataset(store, tmp_path, name):
    members = {}
    for number, image in enumerate(IMAGES):
        members[f"./{number}.cls"] = b"%d\n" % (number // 6)
        members[f"./{number}.png"] = png(image)
        members[f"./{number}.json"] = json.dumps(
            {"guess": KINDS[number], "id": f"0{number}"}
        ).encode()
    path = save_tar(tmp_path / name, members)
    index = kd.build_index(path, store, targets="guess", projection=row_means, shard_rows=5)
    assert_array_equal(index.cases([11, 2]), IMAGES[[11, 2]])
    assert (index.labels([7]), index.targets([7]), index.ids([7])) == (1, "dog", "07")
    assert_array_equal(index.explain(path, method="similar").rows[:, 0], range(12))


def test_a_tar_of_folders_and_one_that_is_cut_short(store, tmp_path):
    members = {f"pets/{KINDS[n]}/v1.{n}.png": png(image) for n, image in enumerate(IMAGES)}
    path = save_tar(tmp_path / "pets.tar", members | {"pets/cat/._v1.png": b"stray"})
    assert_array_equal(kd.build_index(path, store).targets(range(12)), KINDS)
    path.write_bytes(path.read_bytes()[: 9 * 1024])
    with pytest.raises(kd.KleorError, match=r"pets\.tar: it is cut short"):
        kd.build_index(path, store)


def test_a_forbidden_file_may_be_skipped_but_not_a_failing_disk(folder, store, monkeypatch):
    faults, original = [OSError(5, "Input/output error"), PermissionError()], os.open

    def failing(path, *arguments, **options):
        if str(path).endswith("003.png"):
            raise faults.pop(0)
        return original(path, *arguments, **options)

    monkeypatch.setattr(os, "open", failing)
    with pytest.raises(StorageError, match=r"003\.png"):
        kd.build_index(folder, store, on_error="skip")
    assert kd.build_index(folder, store, on_error="skip").skipped == {3: "permission denied"}
