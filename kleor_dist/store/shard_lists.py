"""A manifest's shards, in files of their own, so that an append need not write them all again."""

from collections.abc import Sequence
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.errors import DamagedStore
from kleor_dist.schema.profiles import Profile
from kleor_dist.store.files import describe, ensure_file, read_file
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Contents, Manifest, Shard, ShardList
from kleor_dist.store.merging import left_unmerged

SHARD_LISTS = "shards"
place_of = attrgetter("file", "offset")  # Shards are in this order.


class _Content(msgspec.Struct):
    shards: tuple[Shard, ...] = ()
    profiles: dict[str, Profile] = {}  # theirs


def write_lists(
    storage: Storage, contents: Contents, earlier: Sequence[ShardList]
) -> tuple[ShardList, ...]:
    """Lists that have each shard once. An earlier one serves if all its shards are unchanged."""
    shards = {place_of(shard): shard for shard in contents.shards}
    sizes = {
        number: len(each.shards)
        for number, each in enumerate(earlier)
        if each.shards and all(shards.get(place_of(shard)) == shard for shard in each.shards)
    }
    kept = [earlier[n] for n in left_unmerged(sizes, len(shards) - sum(sizes.values()))]
    listed = {place_of(shard) for each in kept for shard in each.shards}
    if rest := tuple(shard for place, shard in shards.items() if place not in listed):
        profiles = {each.profile: contents.profiles[each.profile] for each in rest if each.profile}
        content = msgspec.json.encode(_Content(rest, profiles))
        kept.append(ShardList(describe(f"{SHARD_LISTS}/{digest(content)}.json", content), rest))
        ensure_file(storage, kept[-1].file, content)
    return tuple(kept)


def without_shards(manifest: Manifest) -> Manifest:
    """As it is written."""
    return replace(
        manifest,
        contents=replace(manifest.contents, shards=(), profiles={}),
        shard_lists=tuple(ShardList(each.file) for each in manifest.shard_lists),
    )


def with_shards(storage: Storage, written: Manifest, *, salvage: bool) -> Manifest:
    """To `salvage` is to go without the shards of a list that is damaged."""
    lists, profiles = [], dict[str, Profile]()
    for each in written.shard_lists:
        try:
            content = msgspec.json.decode(read_file(storage, each.file).data, type=_Content)
        except DamagedStore:
            if not salvage:
                raise
            content = _Content()
        lists.append(ShardList(each.file, content.shards))
        profiles |= content.profiles
    shards = lists[0].shards if len(lists) == 1 else _in_order(lists)
    contents = replace(written.contents, shards=shards, profiles=profiles)
    return replace(written, contents=contents, shard_lists=tuple(lists))


def _in_order(lists: Sequence[ShardList]) -> tuple[Shard, ...]:
    return tuple(sorted((shard for each in lists for shard in each.shards), key=place_of))
