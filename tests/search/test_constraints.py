"""`same`, `within`, `where` and `exclude`: exact, and clear about what they leave."""

import io
import json
import tarfile
import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import kleor_dist as kd
from kleor_dist.build import pack
from kleor_dist.query import scheduling
from tests.data import embeddings
from tests.oracle import assert_same, brute_force
from tests.schema.tables import CATEGORIES, NUMBERS, customers
from tests.schema.test_exactness import lopsided
from tests.search.strategies import METHODS
from tests.sources.samples import expected_for, pictures, png

METADATA = ["branch", "year"]
CONSTRAINTS = [
    ("same", "city", None),
    ("same", "age", None),
    ("same", "branch", None),
    ("same", "year", None),
    ("within", "age", (0, 2)),
    ("within", "age", (3, None)),
    ("within", "pay", 7.5),
    ("within", "opened", pd.Timedelta(days=2)),
    ("within", "year", (-1, -1)),
    ("where", "pay", (5400, None)),
    ("where", "pay", (None, -1)),
    ("where", "age", [18, 19, None]),
    ("where", "opened", (pd.Timestamp("2024-03-01"), pd.Timestamp("2024-03-09"))),
    ("where", "city", ["Oslo", "12"]),
    ("where", "branch", ["b1", "b7", None]),
    ("where", "year", (2001, 2019)),
]


def with_metadata(table, seed=0):
    random, rows = np.random.default_rng(seed), len(table)
    extra = pd.DataFrame(
        {
            "branch": [f"b{n}" for n in random.integers(60, size=rows)],
            "year": random.integers(2000, 2020, rows),
        }
    )
    return table.join(extra.mask(random.random(extra.shape) < 0.1))


def as_options(constraints):
    options = {"same": [name for option, name, _ in constraints if option == "same"]}
    for kind in ("within", "where"):
        options[kind] = {name: value for option, name, value in constraints if option == kind}
    return options


def permitted(cases, queries, same=(), within=None, where=None):
    """A flag for each query and case, from pandas alone."""

    def between(values, low, high):
        return (
            values.notna()
            & (True if low is None else values >= low)
            & (True if high is None else values <= high)
        )

    def tests(query):
        for name in same:
            yield cases[name].isna() if pd.isna(query[name]) else cases[name].eq(query[name])
        for name, amount in (within or {}).items():
            change = cases[name] - query[name]
            ends = amount if isinstance(amount, tuple) else (-amount, amount)
            yield between(change.round(9) if change.dtype.kind == "f" else change, *ends)
        for name, wanted in (where or {}).items():
            if isinstance(wanted, tuple):
                yield between(cases[name], *wanted)
            else:
                yield cases[name].isin(wanted) | (cases[name].isna() & (None in wanted))

    return np.array([np.all([*tests(query)], axis=0) for query in queries.to_dict("records")])


def check_constraints(distance, draw, rows=(60, 5000), queries=8, **where):
    seed = draw(st.integers(0, 999))
    cases = with_metadata(customers(draw(st.sampled_from(rows)), seed), seed)
    asked = with_metadata(customers(queries, seed + 1), seed + 1)
    asked.loc[0, ["city", "branch"]] = "Bern", "b99"
    columns = NUMBERS, [] if distance in ("cosine", lopsided) else CATEGORIES
    with tempfile.TemporaryDirectory() as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack, "PARTITION_BYTES", draw(st.sampled_from([2**18, 2**28])))
        index = kd.build_index(
            cases,
            store,
            targets="predicted",
            features=[*columns[0], *columns[1]],
            categorical=columns[1],
            metadata=METADATA + ["city"] * (not columns[1]),
            distance=distance,
            shard_rows=700,
            **where,
        )
        for method in METHODS:
            options = as_options(
                draw(st.lists(st.sampled_from(CONSTRAINTS), min_size=1, max_size=3))
            )
            search = {"method": method, "k": draw(st.sampled_from([1, 6]))}
            flags = permitted(cases, asked, **options)
            expected = expected_for(
                cases, asked, columns=columns, distance=distance, permitted=flags, **search
            )
            assert_same(index.explain(asked, **search, **options), expected)


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan", "chebyshev", 3, lopsided])
@settings(max_examples=6, phases=[Phase.generate])
@given(data=st.data())
def test_each_method_equals_brute_force(distance, data):
    check_constraints(distance, data.draw)


@pytest.fixture
def embedded(store):
    """Embeddings with metadata: `far` is the rank of a case's distance from the first query."""
    data = embeddings(20_000, 32, queries=12)
    far = np.linalg.norm(data.cases - data.queries[0], axis=1).argsort().argsort()
    cases = pd.DataFrame({"x": list(data.cases), "far": far, "group": np.arange(len(far)) % 500})
    return data, cases


@pytest.mark.parametrize("divided", [None, "queries", "cases"])
def test_embeddings_with_permitted_cases_far_down(embedded, store, client, divided, monkeypatch):
    data, cases = embedded
    monkeypatch.setattr(pack, "PARTITION_BYTES", 2**21)
    if divided == "cases":
        monkeypatch.setattr(scheduling.Searcher, "_each_can_hold_all", lambda *_: False)
    index = kd.build_index(
        cases,
        store,
        targets=data.classes,
        metadata=["far", "group"],
        shard_rows=2000,
        client=divided and client,
    )
    own = pd.DataFrame({"group": range(12), "far": 10_000})
    for options in (
        {"where": {"far": (19_980, None)}},
        {"where": {"far": (5000, None)}},
        {"same": ["group"]},
        {"within": {"group": 3, "far": (5000, 9000)}},
    ):
        result = index.explain(data.queries, data.targets, k=3, metadata=own, **options)
        assert_same(result, brute_force(*data, k=3, permitted=permitted(cases, own, **options)))


def test_the_work_does_not_grow_as_cases_get_rare(embedded, store):
    data, cases = embedded
    index = kd.build_index(cases, store, targets=data.classes, metadata=["group"])
    result = index.explain(data.queries, data.targets, same=["group"], metadata={"group": 7})
    assert result.work.screened < 0.1 * len(cases) * len(data.queries)


@pytest.fixture
def loans(store):
    table = pd.read_csv(
        io.StringIO(
            "id,age,rate,sex,region,seen,decision\n"
            "11,30,0.7,f,EU,2024-01-05 10:00,no\n"
            "12,31,0.8,m,EU,2024-02-05 10:00,yes\n"
            "13,50,0.9,f,US,2024-03-05 10:00,yes\n"
            "14,,0.6,f,UK,2024-04-05 10:00,yes\n"
            "15,33,0.7,m,US,2024-05-05 10:00,no\n"
        )
    )
    options = {"targets": "decision", "ids": "id", "metadata": ["region", "seen"]}
    return table, kd.build_index(table, store, **options)


def test_why_empty_names_only_the_constraints_to_blame(loans):
    table, index = loans

    def why(**options):
        return index.explain(table[:1], exclude_self=True, **options).why_empty[0, 0]

    assert why(same=["sex"], where={"age": (90, None)}) == (
        "No unlike case meets the constraint 'where age=90:'."
    )
    assert why(same=["sex", "region"], within={"rate": 5}) == (
        "No unlike case meets the constraints 'same sex' and 'same region'."
    )
    assert why(same=["sex"], within={"rate": 5}, method="sim-miss") == (
        "No case that meets the constraint 'same sex' has the query's class."
    )
    assert why(within={"rate": 5}, method="attr-sim", k=2) == ""
    assert (
        index.explain(table[3:4], within={"age": 3})
        .why_empty[0, 0]
        .startswith("The query has no age")
    )
    alone = index.explain(table[2:3], exclude_self=True, within={"rate": 5})
    assert alone.why_empty[0, 0] == "No case of the query's class is nearer to it than its NUN is."


def test_intervals_are_closed_in_decimals_and_pass_no_missing_value(loans):
    table, index = loans

    def ids(query=table[:1], **options):
        return sorted(index.explain(query, method="similar", k=5, **options).ids.compressed())

    assert 0.7 + 0.1 < 0.8
    assert ids(within={"rate": (0, 0.1)}) == [11, 12, 15]
    assert ids(where={"age": (None, None)}) == ids(within={"age": 99}) == [11, 12, 13, 15]
    assert ids(table[3:4], within={"age": 99}) == []
    assert ids(table[3:4], same=["age"]) == ids(where={"age": [None]}) == [14]
    assert ids(within={"seen": ("0", "31 days")}) == [11, 12]


def test_float32_values_are_taken_for_their_decimals(store):
    values = np.float32([0.7, 0.8, 1.1, 1.3])
    table = pd.DataFrame({"x": values, "m": values})
    index = kd.build_index(table, store, metadata=["m"])
    for name in table:
        near = index.explain(table[:1], method="similar", k=4, within={name: 0.1})
        listed = index.explain(table[:1], method="similar", k=4, where={name: [1.1, values[3]]})
        assert (near.rows.tolist(), listed.rows.tolist()) == ([[0, 1, -1, -1]], [[2, 3, -1, -1]])


def test_a_code_that_pandas_stripped_of_its_zeros_still_matches(store, tmp_path):
    (source := tmp_path / "cases.csv").write_text("zip,x\n02139,1\n10001,2\n07030,3\n")
    result = kd.build_index(source, store).explain(
        pd.read_csv(source), method="similar", same=["zip"]
    )
    assert result.rows.tolist() == [[0], [1], [2]]


def test_new_metadata_is_seen_though_the_partition_stays(loans, store):
    table, index = loans
    assert index.explain(table[:1], same=["region"]).nun_ids[0] == 12
    kd.build_index(table.assign(region=["EU", "US", "EU", "UK", "US"]), store)
    assert index.refresh().explain(table[:1], same=["region"]).nun_ids[0] == 13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"same": ["race"]},
            "'race', which is neither a feature nor metadata; this index has 'age'",
        ),
        ({"within": {"age": (5, 0)}}, "within age=5:0 is an empty interval"),
        ({"within": {"age": -1}}, "empty interval"),
        ({"within": {"age": "old"}}, "must give age a number"),
        ({"within": {"age": (1, 2, 3)}}, "two ends"),
        ({"within": {"sex": 1}}, "no order"),
        ({"within": {"seen": 30}}, "a length of time"),
        ({"within": ["age"]}, "must be a dict"),
        ({"where": {"age": (60, 50)}}, "empty interval"),
        ({"where": {"age": (float("nan"), 50)}}, "empty interval"),
        ({"where": {"age": ["old"]}}, "'old', which is not a number"),
        ({"where": {"region": ("EU", "UK")}}, "give a list of values"),
        ({"where": {"region": []}}, "an empty list"),
        ({"where": {"seen": (None, "2024-02-05")}}, "start of that day or all of it"),
        ({"same": ["region"]}, "needs each query's region"),
        ({"same": ["seen"], "metadata": {"seen": ["soon"]}}, "row 0: seen is not a date"),
        ({"metadata": {"region": ["EU", "UK"]}}, "1 queries but 2 values"),
        ({"exclude": ["99"]}, "the id '99', which no case has"),
        ({"exclude_self": True}, "needs ids"),
    ],
)
def test_what_cannot_be_meant_is_refused(loans, options, message):
    table, index = loans
    with pytest.raises(kd.KleorError, match=message):
        index.explain(table[:1].drop(columns=["id", "region", "seen"]), **options)


def test_exclude_takes_rows_or_ids(loans):
    table, index = loans
    by_row = index.explain(table, method="similar", exclude=range(5)).rows
    assert (by_row[:, 0] != range(5)).all()
    for ids in (table["id"], table["id"].astype(str).tolist(), index.rows(table["id"])):
        assert (index.explain(table, method="similar", exclude=ids).rows == by_row).all()
    some = index.explain(table[:2], method="similar", exclude=[None, "12"])
    assert some.rows[:, 0].tolist() == [0, by_row[1, 0]]


def test_the_command_line_and_a_job_file(loans, store, tmp_path, kleor):
    table, index = loans
    table.to_csv(queries := tmp_path / "queries.csv", index=False)
    expected = index.explain(
        table,
        method="similar",
        same=["sex"],
        within={"rate": (-0.1, None)},
        where={"region": ["US", "UK"], "seen": ("2024-03-05 10:00", None)},
        exclude_self=True,
    ).to_frame()
    assert expected["id"].tolist() == [14, 15, pd.NA, 13, pd.NA]
    flags = ["--same", "sex", "--within", "rate=-0.1:", "--where", "region=US,UK", "--exclude-self"]
    flags += ["--where", "seen=2024-03-05 10:00..", "--method", "similar"]
    kleor("explain", store, queries, "--out", tmp_path / "a.parquet", *flags)
    (job := tmp_path / "job.toml").write_text(
        f'store = "{store}"\n[explain]\nqueries = "queries.csv"\nout = "b.parquet"\n'
        'method = "similar"\nsame = ["sex"]\nexclude_self = true\n'
        "within = { rate = { min = -0.1 } }\n"
        'where = { region = ["US", "UK"], seen = { min = 2024-03-05T10:00:00 } }\n'
    )
    kleor("run", job)
    for name in "ab":
        found = pd.read_parquet(tmp_path / f"{name}.parquet")
        assert found["id"].fillna(0).tolist() == expected["id"].fillna(0).tolist()


def save_in(kind, folder, images, labels, site):
    """In Hive's folders; but a tar has the site as a field."""
    folder = folder if kind == "tar" else folder / f"site={site}"
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "npz":
        np.savez(folder / "part.npz", inputs=images, targets=labels)
    elif kind == "parquet":
        vectors = list(images.reshape(len(images), -1))
        pd.DataFrame({"x": vectors, "targets": labels}).to_parquet(folder / "part.parquet")
    elif kind == "png":
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder / label).mkdir(exist_ok=True)
            (folder / label / f"{number}.png").write_bytes(png(image))
    else:
        with tarfile.open(folder / f"{site}.tar", "w") as archive:
            for number, (image, label) in enumerate(zip(images, labels, strict=True)):
                fields = json.dumps({"label": label, "site": site}).encode()
                for ending, content in {"json": fields, "png": png(image)}.items():
                    (member := tarfile.TarInfo(f"{number}.{ending}")).size = len(content)
                    archive.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize("kind", ["npz", "parquet", "png", "tar"])
def test_metadata_from_folder_keys_and_fields(store, tmp_path, kind):
    images, labels = pictures(12), ["cat"] * 3 + ["dog"] * 3
    for site in (1, 2):
        save_in(kind, tmp_path / "cases", images[6 * site - 6 : 6 * site], labels, site)
    save_in(kind, tmp_path / "queries", images[:6], labels, 2)
    index = kd.build_index(tmp_path / "cases", store, metadata=["site"])
    assert index.metadata([0, 11])["site"].tolist() == [1, 2]
    result = index.explain(tmp_path / "queries", method="sim-miss", k=2, same=["site"])
    flags = np.tile(np.arange(12) >= 6, (6, 1))
    expected = brute_force(images, labels * 2, images[:6], labels, 2, "sim-miss", permitted=flags)
    assert_same(result, expected)
