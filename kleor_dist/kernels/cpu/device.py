"""The processor's side of the seam."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels.compiling import kernel
from kleor_dist.kernels.cpu.scan import count_cells, new_workspace, scan_cells
from kleor_dist.kernels.partition import BOX_WIDTH, Cells
from kleor_dist.kernels.seam import ANCHOR, Device, Holding, Loaded, Sweep, Visits


class Cpu:
    name = "cpu"
    xp: Any = np
    sweep_probes = 4096
    batch_values = 2**17

    def upload(self, array: np.ndarray) -> np.ndarray:
        return read_only(array)

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def load(self, holdings: Sequence[Holding]) -> Iterator[Loaded]:
        for holding in holdings:
            opened = holding.open()
            yield Loaded(opened.partition, read_only(holding.first_rows), opened.check_cells)

    def make_room(self) -> bool:
        return False

    def for_each(self, step: Callable[..., None], count: int, *arguments: Any) -> None:
        _loop_of(step)(count, *arguments)

    def cell_floors(self, sweep: Sweep, classes: np.ndarray, same_class: bool) -> np.ndarray:
        probes = sweep.probes
        floors = np.empty((len(sweep.cells.classes), len(classes)), np.float32)
        leading = probes.points[:, :, :BOX_WIDTH].transpose(0, 2, 1).copy()
        limits = (probes.reaches**2).astype(np.float32)
        _fill_floors(sweep.cells, leading, limits, classes, same_class, floors)
        return floors

    def scan(self, sweep: Sweep, visits: Visits) -> None:
        if sweep.counting:
            count_cells(sweep, visits)
        else:
            scan_cells(sweep, visits, new_workspace(sweep.cells))


CPU: Device = Cpu()


@cache
def _loop_of(step: Callable[..., None]) -> Callable[..., None]:
    def loop(count: int, *arguments: Any) -> None:
        for i in range(count):
            step(i, *arguments)

    loop.__qualname__ = step.__name__  # Names its file in Numba's cache.
    return kernel(loop)


@kernel
def _fill_floors(
    cells: Cells,
    leading: np.ndarray,
    limits: np.ndarray,
    classes: np.ndarray,
    same_class: bool,
    floors: np.ndarray,
) -> None:
    zero, ruled_out = np.float32(0), np.float32(np.inf)
    for cell in range(len(floors)):
        low, high, out = cells.lows[cell], cells.highs[cell], floors[cell]
        own_class = cells.classes[cell]
        for probe in range(len(out)):
            out[probe] = zero if (classes[probe] == own_class) == same_class else ruled_out
        for side in range(len(leading) - 1, -1, -1):
            points, limit = leading[side], limits[side]
            weight = np.float32(side == ANCHOR)
            for probe in range(len(out)):
                floor = zero
                for axis in range(BOX_WIDTH):
                    value = points[axis, probe]
                    gap = max(max(low[axis] - value, value - high[axis]), zero)
                    floor += gap * gap
                out[probe] += floor * weight if floor <= limit[probe] else ruled_out
