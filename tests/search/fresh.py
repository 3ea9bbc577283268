import os
import subprocess
import sys
import tempfile
from pathlib import Path


def run_fresh(file, setup, *tests, **environment):
    """Run tests of a file in a process that compiles the kernels afresh."""
    selection = ["-k", " or ".join(tests), "--tb=short", "-p", "no:cacheprovider", file]
    with tempfile.TemporaryDirectory() as cache:
        return subprocess.run(
            [sys.executable, "-c", f"{setup}\nimport pytest; exit(pytest.main({selection}))"],
            env=os.environ | environment | {"NUMBA_CACHE_DIR": cache},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            check=False,
        )
