"""Finding the files that a path, a folder or a glob pattern stands for."""

import glob
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from kleor_dist.errors import InvalidInput, NotFound
from kleor_dist.sources.array_files import ZARR_MARKERS
from kleor_dist.sources.formats import EXPECTED, IMAGES, format_of
from kleor_dist.store.fs import open_parent, open_storage

_BUCKET_PARENT = "s3:/"


class Search(NamedTuple):
    folder: str
    pattern: str
    literal: bool  # `pattern` is one file's name


def plan_search(location: str) -> Search:
    folder, _, name = location.rpartition("/")
    if folder != _BUCKET_PARENT:
        parent, _ = open_parent(location)
        if any(parent.stat(f"{name}/{marker}") for marker in ZARR_MARKERS):
            return Search(folder, name, literal=True)
        if parent.stat(name):
            if not format_of(name):
                raise InvalidInput(f"Cannot read {location}: expected {EXPECTED}.")
            return Search(folder, name, literal=True)
    folder = location
    # Brackets in the name of a folder that exists are not a pattern.
    while glob.has_magic(folder) and open_storage(folder).is_empty():
        folder = folder.rpartition("/")[0]
    return Search(folder, location[len(folder) + 1 :] or "**/*", literal=False)


def common_folder(searches: Sequence[Search]) -> str:
    if not searches:
        raise NotFound("The source is an empty list; give at least one file.")
    levels = zip(*(search.folder.split("/") for search in searches), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    if not shared or "/".join(shared) == _BUCKET_PARENT:
        raise InvalidInput("A source's files must all be on one file system or in one bucket.")
    return "/".join(shared)


def find_files(search: Search, skip: str) -> list[str]:
    folder, pattern, literal = search
    if literal:
        return [f"{folder}/{pattern}"]
    names = (name.rstrip("/") for name in open_storage(f"{folder}/").glob(pattern))
    urls = [
        url
        for name in names
        if format_of(name) and ".zarr/" not in name.lower()
        if (url := f"{folder}/{name}") != skip
    ]
    if not urls:
        raise NotFound(
            f"{folder}/{pattern}".removesuffix("/**/*") + f" has no {EXPECTED}. "
            "Check the path, and that its file system is mounted."
        )
    return urls


def of_one_kind(names: Sequence[str], root: str) -> list[str]:
    """Without a list of labels among images, or a picture among data files."""
    kinds: dict[str, list[str]] = {}
    for name in names:
        found = format_of(name)
        kinds.setdefault(found.kind if found else "arrays", []).append(name)
    images = kinds.pop(IMAGES, [])
    if len(images) > sum(map(len, kinds.values())):
        return images
    if len(kinds) > 1:
        found_kinds = " and ".join(f"{kind} ({files[0]})" for kind, files in kinds.items())
        raise InvalidInput(f"{root} holds {found_kinds}; choose with a pattern such as '*.npz'.")
    return [name for files in kinds.values() for name in files]
