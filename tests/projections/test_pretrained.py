"""Real pretrained models, beside the pipelines that their authors document."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import kleor_dist as kd
from tests.projections.photographs import assert_features, classes_of

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.dev_models
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture(scope="module")
def texts():
    """Real prose of many lengths: the lines of a dataset's description, and all of it."""
    from sklearn.datasets import load_wine

    whole = load_wine().DESCR
    lines = dict.fromkeys(line.strip() for line in whole.splitlines() if len(line.split()) > 2)
    return [*lines, whole, "", "I love it.", "What a <b>dreadful</b> bore."]


def test_an_embedder_gives_what_sentence_transformers_does(texts, store, tmp_path):
    from sentence_transformers import SentenceTransformer

    projection, kinds = kd.PretrainedProjection(MINI_LM), np.arange(len(texts)) % 2
    index = kd.build_index(texts, store, projection=projection, targets=kinds)
    assert_features(index, SentenceTransformer(MINI_LM, device="cpu").encode(texts))
    assert_array_equal(projection(texts[5:7]), index.features[5:7])  # To the last bit.
    frame = index.explain("I adore it!", method="similar").to_frame()
    assert frame[["query_text", "text"]].to_numpy().tolist() == [["I adore it!", "I love it."]]
    assert "I love it" not in str(
        [path.read_bytes() for path in store.rglob("*") if path.is_file()]
    )


@pytest.mark.parametrize("name", ["reviews.csv", "reviews.jsonl"])
def test_a_text_classifier_from_the_command_line(texts, store, tmp_path, kleor, name):
    table = pd.DataFrame({"shop": "north", "review": texts})
    table.to_csv(tmp_path / "reviews.csv", index=False)
    table.to_json(tmp_path / "reviews.jsonl", orient="records", lines=True)
    kleor("index", tmp_path / name, store, "--model", f"hf:{SENTIMENT}")
    expected = transformers.pipeline("text-classification", SENTIMENT, device="cpu")(
        texts, truncation=True
    )
    index = kd.open_index(store)
    assert classes_of(index) == [each["label"] for each in expected]
    assert_allclose(index.confidence(range(len(texts))), [e["score"] for e in expected], atol=1e-4)
    assert json.loads(kleor("index", tmp_path / name, store, "--json"))["version"] == 1

    table[-2:].to_csv(tmp_path / "new.csv", index=False)
    kleor("report", store, tmp_path / "new.csv", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "What a &lt;b&gt;dreadful" in page
    assert "NEGATIVE" in page


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50"])
def test_an_image_classifier_from_the_command_line(photographs, store, tmp_path, kleor, name):
    kleor("index", photographs, store, "--model", f"hf:{name}")
    paths = sorted(map(str, photographs.glob("*/*")))
    expected = transformers.pipeline("image-classification", name, device="cpu")(paths, top_k=1)
    index = kd.open_index(store)
    assert classes_of(index) == [best["label"] for (best,) in expected]
    assert_allclose(index.confidence(range(12)), [best["score"] for (best,) in expected], atol=1e-4)
    kleor("report", store, photographs / "flower", "--out", tmp_path / "report.html")
    assert classes_of(index)[0] in (tmp_path / "report.html").read_text()


def test_an_image_embedder(photographs, store, client):
    name, paths = "facebook/dinov2-small", sorted(photographs.glob("*/*"))
    index = kd.build_index(
        photographs, store, projection=kd.PretrainedProjection(name), client=client
    )
    extract = transformers.pipeline("image-feature-extraction", name, device="cpu", pool=True)
    assert_features(index, extract(list(map(str, paths))))
    assert classes_of(index) == ["flower"] * 6 + ["temple"] * 6
    result = index.explain(Image.open(paths[1]), ["flower"], method="similar")
    assert (result.rows.tolist(), result.distances.tolist()) == ([[1]], [[0]])


@pytest.fixture
def folder(tmp_path):
    config = transformers.BertConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    config.problem_type, config.id2label = "multi_label_classification", {0: "rude", 1: "spam"}
    transformers.BertForSequenceClassification(config).save_pretrained(folder := tmp_path / "own")
    transformers.AutoTokenizer.from_pretrained(MINI_LM).save_pretrained(folder)
    return folder


def test_a_folder_is_pinned_and_another_revision_is_refused(folder, texts, store):
    with pytest.raises(kd.KleorError, match="several labels"):
        kd.build_index(texts, store, projection=kd.PretrainedProjection(folder))
    index = kd.build_index(texts, store, projection=kd.PretrainedProjection(folder, output="spam"))
    assert set(classes_of(index)) <= {"spam", "not spam"}
    (folder / "config.json").write_text(
        (folder / "config.json").read_text().replace("gelu", "relu")
    )
    with pytest.raises(kd.KleorError, match="not the one"):
        kd.open_index(store, projection=kd.PretrainedProjection(folder))
    with pytest.raises(kd.KleorError, match="has changed since"):
        kd.build_index(texts, store)


def test_no_pickle_and_no_code_is_loaded(folder, tmp_path):
    pickled = shutil.copytree(folder, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    with pytest.raises(kd.KleorError, match="no safetensors"):
        kd.PretrainedProjection(pickled)
    (folder / "config.json").write_text(json.dumps({"auto_map": {"AutoModel": "own.Model"}}))
    with pytest.raises(kd.KleorError, match="code of its own"):
        kd.PretrainedProjection(folder)


def test_partly_labelled_texts_can_be_audited(store, tmp_path):
    texts = [
        "a cat purrs",
        "the kitten sleeps",
        "a cat meows",
        "shares fell",
        "the bank's profit rose",
    ]
    table = [
        {"text": text, "label": label}
        for text, label in zip(texts, ["pet", None, "pet", "money", "money"], strict=True)
    ]
    projection = kd.PretrainedProjection("sentence-transformers/all-MiniLM-L6-v2")
    audit = kd.build_index(table, store, projection=projection).audit("label")
    assert audit.suggested[1] == "pet"
    audit.save(tmp_path / "out")
    assert "No label, likeliest" in (tmp_path / "out/audit.html").read_text()
