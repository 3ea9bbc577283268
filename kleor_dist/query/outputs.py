"""Where results may be written: not over an input, and not where one would be read as an input."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from kleor_dist.errors import InvalidInput
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.sources.discovery import is_within, through_links, would_find
from kleor_dist.store.fs import (
    Chunk,
    Location,
    Storage,
    absolute,
    open_parent,
    real_location,
    require_plain_key,
)
from kleor_dist.store.fs.disk import Disk


class Output(NamedTuple):
    """A place that has been found safe."""

    folder: Storage
    name: str

    def write(self, chunks: Iterable[Chunk]) -> None:
        """Whole or not at all."""
        self.folder.write(self.name, chunks)


def safe_output(out: Location, lookup: CaseLookup) -> Output:
    """A new file there is no more open than the store, since it shows the store's cases."""
    url, store, contents = absolute(out), lookup.catalog.storage, lookup.catalog.contents
    require_plain_key(url)
    if is_within(real_location(url), real_location(store.url)):
        raise InvalidInput(f"Cannot write {url}: it is in the store. Choose another path.")
    locations = [*contents.source, *(lookup.source.locations if lookup.source else ())]
    fingerprints = [shard.fingerprint for shard in contents.shards]
    files = (shard.file for shard in contents.shards)
    for spelling in (url, *through_links(url, contents.source, contents.reading.format, files)):
        require_apart(spelling, "source", locations, contents.reading.format, fingerprints)
    folder, name = open_parent(url)
    if isinstance(folder, Disk) and isinstance(store, Disk) and os.path.exists(store.url):
        readers = os.stat(store.url).st_mode & 0o044
        folder = replace(folder, widest=0o600 | readers | readers >> 1)
    return Output(folder, name)


def require_apart(
    out: Location,
    name: str,
    locations: Sequence[str],
    given_format: str | None,
    fingerprints: Iterable[str],
) -> None:
    """`fingerprints` are of the files that the locations lead to, perhaps through links."""
    url, (parent, file) = absolute(out), open_parent(out)
    existing = parent.stat(file)
    if would_find(locations, given_format, url) or (
        existing and existing.fingerprint in fingerprints
    ):
        raise InvalidInput(
            f"Cannot write {url}: it would replace or join the files of the {name}. Choose a path "
            "outside those."
        )


def audit_files(folder: Location, lookup: CaseLookup) -> tuple[Output, Output]:
    """The table and the page, if they may be written there."""
    table, page = (f"{absolute(folder)}/audit.{ending}" for ending in ("parquet", "html"))
    return safe_output(table, lookup), safe_output(page, lookup)
