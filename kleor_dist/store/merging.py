"""When to merge small files, so that appends leave few of them and rewrite little."""

from collections.abc import Mapping

_GROWTH = 2


def left_unmerged[Key](sizes: Mapping[Key, int], arriving: int) -> list[Key]:
    """What arrives absorbs the files that are at most twice its size, and grows as it does.

    Each file is then over twice the next, so n appends leave at most log2(n) files, and write each
    item about as many times.
    """
    kept = sorted(sizes, key=sizes.__getitem__, reverse=True)
    while kept and sizes[kept[-1]] <= _GROWTH * arriving:
        arriving += sizes[kept.pop()]
    return kept
