"""A partition as the processor searches it, with what it derives from it on first use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kleor_dist.kernels.cpu import full_codes as recoding
from kleor_dist.kernels.cpu.boxes import BoxTree
from kleor_dist.kernels.cpu.heads import NO_HEADS, Heads, heads_of
from kleor_dist.kernels.cpu.lists import CaseList
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import HEAD_WIDTH, Partition
from kleor_dist.threads import Lock


class OpenPartition:
    """Threads share it."""

    def __init__(self, arrays: Partition) -> None:
        self.arrays, self.tree = arrays, BoxTree.of(arrays)
        self._made, self._lock = dict[object, Any](), Lock()
        self._direct_scans = 0.0

    @property
    def class_keys(self) -> np.ndarray:
        return self.arrays.class_keys

    @property
    def cell_count(self) -> int:
        return self.arrays.cell_count

    def heads(self) -> Heads:
        """They help only where the leading coordinates are the chief ones, and there are more."""
        if len(self.arrays.basis.axes) <= HEAD_WIDTH:
            return NO_HEADS
        return self._once(heads_of, self.arrays.cells, self.arrays.codes)

    def pooled_classes(self) -> CaseList:
        return self._once(CaseList.of_pooled_classes, self.arrays)

    def categories(self, column: int) -> CaseList:
        return self._once(CaseList.of_categories, self.arrays, column, key=column)

    def full_codes(self, metric: Metric, scans: Callable[[], float]) -> recoding.FullCodes | None:
        """None until direct scans of the whole have cost as much, with those about to be made."""
        if self._direct_scans < recoding.PROBES_WORTH_CODING:
            self._direct_scans += scans()
        if self._direct_scans < recoding.PROBES_WORTH_CODING:
            return None
        # An append may change a table's metric, but not what its points are made from.
        return self._once(recoding.full_codes_of, metric, self.arrays)

    def _once[Made](
        self, make: Callable[..., Made], *arguments: object, key: object = None
    ) -> Made:
        with self._lock:
            if (make, key) not in self._made:
                self._made[make, key] = make(*arguments)
            made: Made = self._made[make, key]
            return made
