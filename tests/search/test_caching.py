import os
import subprocess
import sys

SCRIPT = """
import logging, sys, numpy as np
logging.basicConfig(stream=sys.stdout, format="%(message).9s")
from kleor_dist.kernels.compiling import _loop_of, for_each
from kleor_dist.kernels.distances import store_norm
norms = np.zeros(1)
for_each(store_norm, 1, np.array([[3, 4]], sys.argv[1]), norms)
print(norms[0], "cached" if _loop_of(store_norm).stats.cache_hits else "compiled")
"""


def test_processes_share_kernels_and_never_load_the_wrong_or_a_damaged_one(tmp_path):
    def run(*dtypes):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        commands = [[sys.executable, "-c", SCRIPT, dtype] for dtype in dtypes]
        started = [subprocess.Popen(c, env=environment, stdout=subprocess.PIPE) for c in commands]
        return [process.communicate()[0].decode().strip() for process in started]

    assert run("f4", "f8") == ["Compiling\n5.0 compiled"] * 2
    assert run("f4", "f8") == ["5.0 cached"] * 2
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    assert run("f4") == ["Compiling\n5.0 compiled"]
