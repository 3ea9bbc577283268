"""A client for each bucket, set up by the usual `AWS_*` variables and `~/.aws`."""

import os
import re
from functools import lru_cache
from typing import Any, NamedTuple

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from dask.utils import parse_timedelta

from kleor_dist.errors import InvalidInput

_CONNECTIONS = 64


class _Settings(NamedTuple):
    """Each is named after its variable, less `AWS_`."""

    access_key_id: str | None
    secret_access_key: str | None
    session_token: str | None
    profile: str | None
    region: str | None
    endpoint_url: str | None
    skip_signature: str | None
    timeout: str | None


def client_for(bucket: str) -> Any:
    """A variable such as `AWS_REGION__MY_DATA` holds for the bucket my-data alone."""
    suffix = "__" + re.sub(r"\W", "_", bucket).upper()
    names = [f"AWS_{field.upper()}" for field in _Settings._fields]
    own = _Settings._make(os.environ.get(name + suffix) for name in names)
    shared = _Settings._make(map(os.environ.get, names))
    if own.access_key_id or own.profile:  # One account's credentials must not mix with another's.
        shared = shared._replace(access_key_id=None, secret_access_key=None, session_token=None)
    settings = _Settings._make(a or b or None for a, b in zip(own, shared, strict=True))
    return _connect(settings, os.getpid())


@lru_cache(maxsize=16)
def _connect(settings: _Settings, process: int) -> Any:
    """By `process` too, as a forked child must not share its parent's sockets."""
    try:
        timeout = parse_timedelta(settings.timeout or "60s")
    except (ValueError, KeyError, IndexError):
        raise InvalidInput(f"AWS_TIMEOUT must be like 90s, not {settings.timeout!r}.") from None
    unsigned = (settings.skip_signature or "").lower() in ("true", "1")
    session = botocore.session.Session(profile=settings.profile)
    # botocore's own parser of times takes most of a listing's time.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    return session.create_client(
        "s3",
        region_name=settings.region,
        endpoint_url=settings.endpoint_url,
        aws_access_key_id=settings.access_key_id,
        aws_secret_access_key=settings.secret_access_key,
        aws_session_token=settings.session_token,
        config=Config(
            signature_version=UNSIGNED if unsigned else "s3v4",
            connect_timeout=min(timeout, 10),
            read_timeout=timeout,
            retries={"mode": "standard", "max_attempts": 4},
            max_pool_connections=_CONNECTIONS,
            # Many servers other than AWS refuse its newer checksums; our files have their own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        ),
    )
