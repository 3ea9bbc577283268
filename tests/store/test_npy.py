import gc
import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kleor_dist.store.fs.npy import read_header


def test_headers_are_read_while_threads_switch_inside_the_parser():
    np.save(saved := io.BytesIO(), np.zeros((3, 4), np.float32))

    def read_at(depth):
        return read_at(depth - 1) if depth else read_header(io.BytesIO(saved.getvalue()))

    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(1e-5))  # As a finaliser that releases the GIL.
    gc.set_threshold(20, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(3) as pool:
            headers = set(pool.map(read_at, [0, 1, 2, 3, 4] * 40))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert headers == {((3, 4), False, np.dtype(np.float32))}
