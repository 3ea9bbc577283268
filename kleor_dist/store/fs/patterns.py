"""Glob patterns, as a shell reads them: `**` spans folders, and no wildcard finds a hidden name."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

ANY_FOLDERS = "**"


def name_matches(name: str, pattern: str) -> bool:
    return (pattern.startswith(".") or not name.startswith(".")) and fnmatchcase(name, pattern)


def path_matches(path: str, pattern: str) -> bool:
    return _matches(path.split("/"), pattern.split("/"))


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if not (names and patterns):
        return not (names or patterns)
    if patterns[0] != ANY_FOLDERS:
        return name_matches(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
    return _matches(names, patterns[1:] or ["*"]) or (
        name_matches(names[0], "*") and _matches(names[1:], patterns)
    )
