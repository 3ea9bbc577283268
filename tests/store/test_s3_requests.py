"""What is asked of a real S3 server, and the keys and rights that buckets really have."""

import os
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ResponseStreamingError
from botocore.response import StreamingBody

import kleor_dist as kd
from kleor_dist.errors import SourceChanged, StorageError
from kleor_dist.store.fs import open_storage, read_bytes
from kleor_dist.store.fs.bucket import Bucket
from kleor_dist.store.fs.s3_clients import client_for
from tests.sources.samples import pictures, png
from tests.store.test_long_lives import in_fork

TABLE = b"x,targets\n1,0\n2,1\n"


@contextmanager
def counted():
    counts, call = Counter(), BaseClient._make_api_call

    def counting(client, operation, options):
        counts[operation] += 1
        return call(client, operation, options)

    with patch.object(BaseClient, "_make_api_call", counting):
        yield counts


def test_keys_are_not_urls(bucket):
    place = open_storage(bucket)
    for name in ("q/01/a.csv", "q/02/ts=10%3A00.csv", "q/003/a.csv", "q/a.csv", "q/01/.a.csv"):
        place.write(name, [TABLE])
    first = kd.build_index(f"{bucket}/q/??/*.csv", f"{bucket}/run#1")
    kd.build_index(f"{bucket}/q/02/ts=10%3A00.csv", f"{bucket}/run#2")
    assert first.ids([0, 2]).tolist() == ["01/a.csv:0", "02/ts=10%3A00.csv:0"]
    assert [len(kd.open_index(f"{bucket}/run#{number}")) for number in (1, 2)] == [4, 2]


def test_folder_markers_and_keys_with_two_slashes(bucket):
    """SeaweedFS keeps neither as AWS does, so its listings are given them as well."""
    place, pages = open_storage(bucket), Bucket._pages
    for name in ("source/", "source/a.csv", "source/empty/", "source/logs//1.txt", "store/"):
        place.write(name, [TABLE * name.endswith("csv")])

    def as_on_aws(storage, **options):
        for page in pages(storage, **options):
            keys = [place._key(name) for name in ("source/", "source/logs//1.txt", "store/")]
            like = {"Size": 0, "ETag": '""', "LastModified": "2027-01-04T00:00:00.000Z"}
            added = [{"Key": key, **like} for key in keys if key.startswith(options["Prefix"])]
            yield page | {"Contents": [*page.get("Contents", ()), *added]}

    with patch.object(Bucket, "_pages", as_on_aws):
        assert len(kd.build_index(f"{bucket}/source", f"{bucket}/store")) == 2
        kd.gc(f"{bucket}/store", keep_days=0)
        kd.verify(f"{bucket}/store")


def test_requests_grow_no_faster_than_the_images(bucket, tmp_path):
    place, image, files, listed = open_storage(bucket), png(pictures(1)[0]), Bucket._files, []

    def in_small_pages(storage, prefix, after="", page_keys=0):
        return files(storage, prefix, after, page_keys=20)

    for count in (100, 400):
        for number in range(count):
            place.write(f"{count}/cat/{number * 37 % count:03d}{number}.png", [image])
        with patch.object(Bucket, "_files", in_small_pages), counted() as counts:
            kd.build_index(f"{bucket}/{count}", tmp_path / str(count), shard_rows=20)
        assert counts["GetObject"] + counts["HeadObject"] < count + 10
        listed.append(counts["ListObjectsV2"])
    assert listed[1] <= 4.2 * listed[0]


def test_a_large_object_comes_in_ranges_of_one_version(bucket, monkeypatch):
    place, content = open_storage(bucket), np.random.default_rng(0).bytes(40 * 2**20)
    place.write("large", [content])
    read, breaks = StreamingBody.read, [ResponseStreamingError(error="broken")]

    def breaking_once(body):
        if breaks:
            raise breaks.pop()
        return read(body)

    monkeypatch.setattr(StreamingBody, "read", breaking_once)
    with counted() as counts:
        assert place.map("large").tobytes() == content
    assert counts == {"GetObject": 3 + 1}
    assert read_bytes(place, "large") == content
    with place.open("large") as file:
        place.write("large", [content[::-1]])
        with pytest.raises(SourceChanged):
            file.read()


def test_a_denied_write_is_a_message(bucket, kleor, monkeypatch):
    open_storage(bucket).write("a.csv", [TABLE])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    assert "AccessDenied" in kleor("index", f"{bucket}/a.csv", f"{bucket}/store", status=1)
    with pytest.raises(StorageError, match=r"Access ?Denied"):
        open_storage(bucket).delete(["a.csv"])


def test_a_public_source_with_a_private_store(bucket, monkeypatch):
    source = bucket.replace("kleor-tests", "kleor-public")
    open_storage(source).write("a.csv", [TABLE])
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"{name}__KLEOR_TESTS", os.environ[name])
        monkeypatch.setenv(name, "unknown")
    with pytest.raises(StorageError, match="kleor-public"):
        kd.build_index(source, bucket)
    monkeypatch.setenv("AWS_SKIP_SIGNATURE__KLEOR_PUBLIC", "true")
    monkeypatch.setenv("AWS_REGION__KLEOR_PUBLIC", "eu-north-1")
    monkeypatch.setenv("AWS_TIMEOUT", "2m")
    assert len(kd.build_index(source, bucket)) == 2
    public, private = (client_for(name).meta for name in ("kleor-public", "kleor-tests"))
    assert (public.region_name, private.region_name) == ("eu-north-1", "us-east-1")
    assert private.config.read_timeout == 120


def test_a_server_that_ignores_conditions_is_refused(bucket, data):
    request = Bucket._request

    def careless(*arguments, IfNoneMatch=None, **options):  # noqa: N803
        return request(*arguments, **options)

    with patch.object(Bucket, "_request", careless), pytest.raises(StorageError, match="ignores"):
        kd.build_index(data.cases, bucket)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_connections(bucket, data):
    data.check(index := kd.build_index(data.cases, bucket, targets=data.classes))
    in_fork(lambda: data.check(kd.open_index(bucket)))
    data.check(index.refresh())
