import pytest
from numpy.testing import assert_array_equal

import kleor_dist as kd
from tests.data import embeddings
from tests.sources.samples import ROLES, check_table, patients, pictures, png, row_means


def save_records(path, records):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), "GZIP" if path.suffix == ".gz" else "") as writer:
        for record in records:
            example = tf.train.Example()
            for key, value in record.items():
                values = value if isinstance(value, list) else [value]
                values = [each.encode() if isinstance(each, str) else each for each in values]
                kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[
                    type(values[0])
                ]
                getattr(example.features.feature[key], kind).value.extend(values)
            writer.write(example.SerializeToString())
    return path


@pytest.mark.parametrize(
    "name",
    [
        "a.tfrecord",
        "a.tfrecords.gz",
        "a.tfrecord-00000-of-00001",
        "x.record-00000-of-00100",
        "train-00000-of-01024",
    ],
)
def test_embeddings(store, tmp_path, name):
    data = embeddings(rows=200)
    pairs = zip(data.cases.tolist(), data.classes.tolist(), strict=True)
    path = save_records(tmp_path / name, [{"x": x, "box": [1, 2], "y": y} for x, y in pairs])
    data.check(kd.build_index(path, store, features="x", targets="y", shard_rows=70))
    with pytest.raises(kd.KleorError, match="no column named 'z'; it has 'box', 'x', 'y'"):
        kd.build_index(path, store, features="x", targets="z")


def test_columns(store, tmp_path):
    cases = patients().astype({"income": int})
    path = save_records(tmp_path / "a.tfrecord", cases.astype({"smoker": str}).to_dict("records"))
    features = ["glucose", "income", "floor", "city", "smoker"]
    assert (
        check_table(kd.build_index(path, store, features=features, **ROLES), cases).ids.dtype.kind
        == "U"
    )


def test_images_and_damage(store, tmp_path):
    images = pictures()
    records = [{"image": png(image), "label": n % 2} for n, image in enumerate(images)]
    path = save_records(tmp_path / "a.tfrecord", records)
    index = kd.build_index(path, store, projection=row_means)
    assert_array_equal(index.cases([9, 2]), images[[9, 2]])
    assert index.targets([9, 2]).tolist() == [1, 0]

    content = path.read_bytes()
    for damaged in (content[:-3], content[:900] + b"?!" + content[902:]):
        path.write_bytes(damaged)
        with pytest.raises(kd.KleorError, match=r"a\.tfrecord: it is cut short or damaged"):
            kd.build_index(path, store, projection=row_means)
