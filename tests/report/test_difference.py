import json

import numpy as np
import pandas as pd
import pytest

import kleor_dist as kd
from kleor_dist.store.catalog import Catalog


def loans(ids, decisions, labels):
    return pd.DataFrame(
        {"id": list(ids), "pay": range(len(ids)), "targets": list(decisions), "label": labels}
    )


def test_cases_are_matched_by_id(store, tmp_path, kleor):
    kd.build_index(loans("abcde", "yynnn", [1, 1, 0, 0, None]), store)
    kd.build_index(loans("fedca", "ynyyy", [0, 1, 0, 1, 1]), store, distance="manhattan")
    found = kd.diff(store, 1, 2)
    assert (found.added, found.removed, found.relabelled, found.flipped) == (1, 1, 2, 2)
    assert (found.flips, found.settings) == (
        {("n", "y"): 2},
        ("distance: from euclidean to manhattan",),
    )
    table = found.to_frame().set_index("id")
    assert table.index.tolist() == list("fedcb")
    assert table.loc["c"].tolist() == [False, False, True, True, 2, 3, "n", "y", 0, 1]

    assert "n to y: 2" in kleor("diff", store, 1, 2, "--out", tmp_path / "changes.csv")
    assert pd.read_csv(tmp_path / "changes.csv")["id"].tolist() == list("fedcb")
    assert json.loads(kleor("diff", store, 2, 1, "--json"))["flips"] == [
        {"from": "y", "to": "n", "cases": 2}
    ]
    assert kd.diff(store, 2, 2).to_frame().empty
    with pytest.raises(kd.KleorError, match="3"):
        kd.diff(store, 1, 3)


def test_new_names_and_repeated_ids_are_no_changes(store):
    points, options = np.arange(8.0).reshape(4, 2), {"ids": [7, 7, 8, 9]}
    kd.build_index(points, store, targets=[0, 1, 1, 0], **options)
    kd.build_index(points, store, targets=[0, 1, 1, 1], class_names=["cat", "dog"], **options)
    found = kd.diff(store, 1, 2)
    assert (found.to_frame()["id"].tolist(), found.flips) == ([9], {(0, "dog"): 1})


def test_a_job_counts_what_it_changed_and_reads_only_that(store, tmp_path, kleor, monkeypatch):
    (source := tmp_path / "loans").mkdir()
    loans("ab", "yn", [1, 0]).to_csv(source / "1.csv", index=False)
    (job := tmp_path / "job.toml").write_text(f'store = "{store}"\n[index]\nsource = "loans"\n')
    assert "changes" not in json.loads(kleor("run", job))
    loans("cde", "yny", [1, 0, 1]).to_csv(source / "2.csv", index=False)
    counted, ids = [], Catalog.ids
    monkeypatch.setattr(
        Catalog, "ids", lambda own, rows: counted.append(len(rows)) or ids(own, rows)
    )
    changes = json.loads(kleor("run", job))["changes"]
    assert (changes["before"], changes["after"], changes["added"], sum(counted)) == (1, 2, 3, 3)
    assert json.loads(kleor("run", job))["changes"]["added"] == 0
