"""Where results may be written: not over an input, and not where one would be read as an input."""

from collections.abc import Iterable, Sequence

from kleor_dist.errors import InvalidInput
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.sources.discovery import is_within, would_find
from kleor_dist.store.fs import Location, absolute, open_parent, real_location


def require_safe_output(out: Location, lookup: CaseLookup) -> None:
    catalog, contents = lookup.catalog, lookup.catalog.contents
    if is_within(real_location(absolute(out)), real_location(catalog.storage.url)):
        raise InvalidInput(
            f"Cannot write {absolute(out)}: it is in the store. Choose another path."
        )
    locations = [*contents.source, *(lookup.source.locations if lookup.source else ())]
    fingerprints = (shard.fingerprint for shard in contents.shards)
    require_apart(out, "source", locations, contents.reading.format, fingerprints)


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
