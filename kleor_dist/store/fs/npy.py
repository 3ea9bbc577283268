"""Reading the header of a .npy file."""

from typing import IO

import numpy as np
from numpy.lib import format as npy


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the dtype. Leaves the file at the data."""
    read = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    return read(file)
