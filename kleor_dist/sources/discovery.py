"""Finding the files that a path, a folder or a glob pattern stands for."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from kleor_dist.errors import InvalidInput, NotFound
from kleor_dist.limits import require_count
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.formats import EXPECTED, FORMATS, IMAGES, format_of, is_image, reader_format
from kleor_dist.sources.formats.arrays import ZARR_MARKERS
from kleor_dist.store.fs import open_parent, open_storage, real_location
from kleor_dist.store.fs.patterns import path_matches

EVERYTHING = "**/*"
_BUCKET_PARENT = "s3:/"
_BRACES = re.compile(r"\{((?P<first>\d+)\.\.(?P<last>\d+)|(?P<list>[^{},]*(,[^{},]*)+))\}")
_MOST_NAMES = 1_000_000
# As Spark and Hive do, but for folders such as `_year=2024`.
_PRIVATE = re.compile(r"(.*?/)??_[^/=]*(?=/|$)")
_TABLE_LOG = re.compile(r"(^|/)(_delta_log/|metadata/[^/]*\.metadata\.json$)")


class Listing(NamedTuple):
    urls: dict[str, str]  # each with its real location
    passed_over: dict[str, str]  # and why


class Search(NamedTuple):
    folder: str
    pattern: str
    literal: bool  # `pattern` is one file's name


def expand_braces(location: str) -> list[str]:
    """As a shell does `s-{000..009}.tar` and `{train,val}`, unless a file has that very name."""
    match = _BRACES.search(location)
    if not match or _exists(location):
        return [location]
    if match["first"]:
        padded = any(end.startswith("0") and end != "0" for end in (match["first"], match["last"]))
        width = max(len(match["first"]), len(match["last"])) * padded
        numbers = range(int(match["first"]), int(match["last"]) + 1)
        require_count(f"The number of names in {match[0]}", len(numbers), _MOST_NAMES)
        choices = [str(number).zfill(width) for number in numbers]
    else:
        choices = match["list"].split(",")
    before, after = location[: match.start()], location[match.end() :]
    return [name for choice in choices for name in expand_braces(before + choice + after)]


def _exists(location: str) -> bool:
    parent, name = open_parent(location)
    return bool(parent.stat(name)) or not open_storage(location).is_empty()


def plan_search(location: str, given_format: str | None) -> Search:
    folder, _, name = location.rpartition("/")
    if folder != _BUCKET_PARENT:
        parent, _ = open_parent(location)
        if any(parent.stat(f"{name}/{marker}") for marker in ZARR_MARKERS):
            return Search(folder, name, literal=True)
        if parent.stat(name):
            if not format_of(name, given_format):
                raise InvalidInput(
                    f"Cannot read {location}: expected {EXPECTED}. If it is one by another name, "
                    "give its format (--format)."
                )
            return Search(folder, name, literal=True)
    folder = location
    # Brackets in the name of a folder that exists are not a pattern.
    while glob.has_magic(folder) and open_storage(folder).is_empty():
        folder = folder.rpartition("/")[0]
    return Search(folder, location[len(folder) + 1 :] or EVERYTHING, literal=False)


def common_folder(searches: Sequence[Search]) -> str:
    if not searches:
        raise NotFound("The source is an empty list; give at least one file.")
    levels = zip(*(search.folder.split("/") for search in searches), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    if not shared or "/".join(shared) == _BUCKET_PARENT:
        raise InvalidInput("A source's files must all be on one file system or in one bucket.")
    return "/".join(shared)


def find_files(search: Search, skip: str, given_format: str | None) -> Listing:
    folder, pattern, literal = search
    if literal:
        return Listing({(url := f"{folder}/{pattern}"): real_location(url)}, {})
    storage = open_storage(f"{folder}/")
    names = storage.glob(pattern)
    _refuse_versioned_tables(folder, names if pattern == EVERYTHING else storage.glob("_*/*"))
    folders, listing = {name.rpartition("/")[0] for name in names}, Listing({}, {})
    for name in names:
        url, found = f"{folder}/{name}", format_of(name, given_format)
        if (skip and is_within(url, skip)) or ".zarr/" in name.lower():
            continue
        # Cameras begin names with an underscore too, so that rule is not for images.
        if (private := _PRIVATE.match(name)) and not is_image(name):
            if name not in folders:
                listing.passed_over[f"{folder}/{private[0]}"] = "its name begins with _"
        elif found is FORMATS["zarr"] or (found and name not in folders):
            listing.urls[url] = names[name]
        elif name not in folders:
            listing.passed_over[url] = "its ending is unknown"
    if not listing.urls:
        hint = "If they go by other names, give their format (--format). " * bool(
            listing.passed_over
        )
        raise NotFound(
            f"{folder}/{pattern}".removesuffix(f"/{EVERYTHING}") + f" has no {EXPECTED}. "
            f"{hint}Check the path, and that its file system is mounted."
        )
    return listing


def each_once(real_locations: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """A name for each file, its own before a link's; and the other names, each with that one."""
    chosen: dict[str, str] = {}
    for name in sorted(real_locations, key=lambda n: (not real_locations[n].endswith(f"/{n}"), n)):
        chosen.setdefault(real_locations[name], name)
    others = {name: chosen[real] for name, real in real_locations.items() if chosen[real] != name}
    return sorted(chosen.values()), others


def would_find(locations: Iterable[str], given_format: str | None, url: str) -> bool:
    """Whether these would take in a file at `url`, be it there yet or not."""
    parent, _, name = url.rpartition("/")
    spellings = {url, real_location(url), f"{real_location(parent or '/')}/{name}"}
    for location in (each for place in locations for each in expand_braces(place)):
        folder, pattern, literal = plan_search(location, given_format)
        named = f"{folder}/{pattern}" if literal else folder
        tops = {named, real_location(named or "/").rstrip("/")}
        for path in (s[len(top) + 1 :] for s in spellings for top in tops if is_within(s, top)):
            if literal or (
                path_matches(path, pattern)
                and format_of(path, given_format)
                and not _PRIVATE.match(path)
            ):
                return True
    return False


def through_links(
    url: str, locations: Sequence[str], given_format: str | None, files: Iterable[str]
) -> list[str]:
    """The names that a new file would have in a source, through the folders of its `files`."""
    searches = [plan_search(e, given_format) for place in locations for e in expand_braces(place)]
    if not searches or "://" in url:
        return []
    root, (parent, _, name) = common_folder(searches), url.rpartition("/")
    folders = {f"{root}/{file}".rpartition("/")[0] for file in files}
    return [f"{each}/{name}" for each in folders if real_location(each) == real_location(parent)]


def is_within(url: str, folder: str) -> bool:
    return f"{url}/".startswith(f"{folder}/")


def _refuse_versioned_tables(folder: str, names: Iterable[str]) -> None:
    if found := next(filter(_TABLE_LOG.search, names), None):
        raise InvalidInput(
            f"{folder} holds a Delta or Iceberg table ({found}), whose folder also keeps deleted "
            "rows. Give its live files as a list, or read it into a data frame."
        )


def of_one_kind(names: Sequence[str], root: str, reading: Reading) -> tuple[list[str], list[str]]:
    """And apart, the strays: a list of labels among images, or a picture among data files."""
    kinds: dict[str, list[str]] = {}
    for name in names:
        kinds.setdefault(reader_format(name, reading).kind, []).append(name)
    images = kinds.pop(IMAGES, [])
    data = [name for files in kinds.values() for name in files]
    if len(images) > len(data):
        return images, data
    if len(kinds) > 1:
        found_kinds = " and ".join(f"{kind} ({files[0]})" for kind, files in kinds.items())
        raise InvalidInput(f"{root} holds {found_kinds}; choose with a pattern such as '*.npz'.")
    return data, images
