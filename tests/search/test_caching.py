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


KERNEL = (
    """
import sys, typing, numpy as np
from kleor_dist.kernels.compiling import called, kernel
from kleor_dist.kernels.references import by_reference

class State(typing.NamedTuple):
    values: np.ndarray
    count: int

@called
def total(state):
    found = 0.0
"""
    + "    found = np.sin(found) + state.values[state.count]\n" * 60
    + """\
    return found  # So long a function is not inlined.

@kernel
def thrice(state):
    (state,) = by_reference((state,))
    return total(state) + total(state) + total(state)

print(*(round(thrice(State(np.ones(8, dtype), 2))) for dtype in sys.argv[1:]))
"""
)


def test_kernels_that_two_processes_compiled_do_not_take_each_others_parts(tmp_path):
    (script := tmp_path / "script.py").write_text(KERNEL)
    for dtypes in (["f4"], ["f8"], ["f4", "f8"]):
        printed = subprocess.check_output([sys.executable, script, *dtypes], text=True)
        assert printed.split() == ["6"] * len(dtypes)
