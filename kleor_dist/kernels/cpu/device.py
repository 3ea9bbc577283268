"""The processor's side of the seam."""

import numpy as np

from kleor_dist.kernels.compiling import kernel
from kleor_dist.kernels.cpu.scan import new_workspace, scan_cells
from kleor_dist.kernels.partition import BOX_WIDTH, Cells
from kleor_dist.kernels.seam import ANCHOR, Sweep, Visits


class Cpu:
    def cell_floors(self, sweep: Sweep, classes: np.ndarray, same_class: bool) -> np.ndarray:
        probes = sweep.probes
        floors = np.empty((len(sweep.cells.classes), len(classes)), np.float32)
        leading = probes.points[:, :, :BOX_WIDTH].transpose(0, 2, 1).copy()
        limits = (probes.reaches**2).astype(np.float32)
        _fill_floors(sweep.cells, leading, limits, classes, same_class, floors)
        return floors

    def scan(self, sweep: Sweep, visits: Visits) -> None:
        scan_cells(sweep, visits, new_workspace(sweep.cells))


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
