"""Keeping the failure of one TLS connection from the others. Dask can take this as a `--preload`.

After a write to a peer that has gone, Python leaves the error in OpenSSL's queue for the thread
(python/cpython#148594). The thread's next read, of any healthy connection, then fails with it. Dask
serves all of a process's connections from one thread, so a lost worker would take others along.
"""

import ssl
from contextlib import suppress
from functools import cache
from typing import Any

from tornado.iostream import SSLIOStream


@cache
def isolate_connections() -> None:
    """In this whole process. Tornado closes a stream as soon as it fails."""
    close, spare = SSLIOStream.close, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_without_trace(stream: SSLIOStream, *arguments: Any, **options: Any) -> None:
        with suppress(ssl.SSLError):
            spare.set_ciphers("no such cipher")  # Python empties the queue as it refuses this.
        close(stream, *arguments, **options)

    SSLIOStream.close = close_without_trace  # type: ignore[assignment]


def dask_setup(scheduler: object) -> None:
    isolate_connections()
