"""Which cases of a partition each probe may take, wherever they lie."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.compiling import inlined
from kleor_dist.kernels.partition import Tags
from kleor_dist.kernels.permits import Permits, may_take


class Eligibility(NamedTuple):
    tags: Tags
    classes: np.ndarray  # (n,) int32; see `Question.class_numbers`
    same_class: bool
    surplus_repeats: int
    permits: Permits


@inlined
def varies_in_cells(eligibility: Eligibility) -> bool:
    """If not, a probe may take every case of a cell that it visits."""
    tags = eligibility.tags
    return len(tags.classes) + len(tags.repeats) + len(eligibility.permits.lows) > 0


@inlined
def tags_allow(eligibility: Eligibility, probe: int, position: int) -> bool:
    """The class of a case that has no tag is its cell's, which is for the caller to check."""
    tags, classes, same_class = eligibility.tags, eligibility.classes, eligibility.same_class
    if len(tags.classes) and (tags.classes[position] == classes[probe]) != same_class:
        return False
    return not (len(tags.repeats) and tags.repeats[position] >= eligibility.surplus_repeats)


@inlined
def is_eligible(eligibility: Eligibility, probe: int, position: int) -> bool:
    permits = eligibility.permits
    is_permitted = may_take(permits, probe, permits.listing.ranks, position)
    return is_permitted and tags_allow(eligibility, probe, position)
