"""A folder of a bucket as a zarr store that can only be read."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from kleor_dist.store.fs.bucket import Bucket


class BucketStore(Store):  # noqa: PLW1641
    supports_writes = supports_partial_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, url: str) -> None:
        super().__init__(read_only=True)
        self._bucket = Bucket(url)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BucketStore) and other._bucket == self._bucket

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key, byte_range))
        except FileNotFoundError:
            return None

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> Any:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._bucket.stat, key) is not None

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for path in await asyncio.to_thread(self._bucket.walk, prefix.rstrip("/")):
            yield path

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self._bucket.names, prefix.rstrip("/")):
            yield name

    def _read(self, key: str, byte_range: Any) -> bytes:
        if byte_range is None:
            return self._bucket.map(key).tobytes()
        if isinstance(byte_range, RangeByteRequest):
            return self._bucket.read_range(key, slice(byte_range.start, byte_range.end)).content
        size = self._bucket.read_range(key, slice(0, 1)).size
        from_start = isinstance(byte_range, OffsetByteRequest)
        start = byte_range.offset if from_start else max(0, size - byte_range.suffix)
        return self._bucket.read_range(key, slice(start, size)).content
