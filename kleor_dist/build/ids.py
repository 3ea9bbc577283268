"""Finding ids that several cases share, which most often means that a file is there twice."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from kleor_dist.build.plan import Plan
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import TEXT, Shard, StoredArray
from kleor_dist.store.zarr_arrays import read_array, read_text

_MOST_CHECKED = 2_000_000  # The driver holds them all, at every build that changes any.


def repeated_ids(storage: Storage, plan: Plan, shards: Sequence[Shard]) -> int:
    """How many of the first cases have the id of an earlier one."""
    base, arrays = plan.store.base, _first_ids(shards)
    if base and base.profiles and arrays == _first_ids(base.shards):
        return base.schema.repeated_ids
    if not arrays:
        return 0
    if arrays[0].dtype == TEXT:
        distinct = len({name for array in arrays for name in read_text(storage, array)})
    else:
        ids = np.sort(np.concatenate([np.array(read_array(storage, array)) for array in arrays]))
        distinct = 1 + int(np.count_nonzero(ids[1:] != ids[:-1]))
    return sum(array.shape[0] for array in arrays) - distinct


def _first_ids(shards: Sequence[Shard]) -> list[StoredArray]:
    """A skipped row may have none, so its shard is left out."""
    arrays = [shard.ids for shard in shards if shard.ids and not shard.skipped]
    starts = accumulate((array.shape[0] for array in arrays), initial=0)
    return [array for array, start in zip(arrays, starts, strict=False) if start < _MOST_CHECKED]
