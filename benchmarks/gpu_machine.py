"""What a machine has for CUDA, and whether that starts: python -m benchmarks.gpu_machine."""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distributions

import psutil

import kleor_dist as kd
from kleor_dist.execution import host
from kleor_dist.execution.devices import choose_device

_RELEVANT = (
    r"cupy.*|numba|numpy|dask.*|distributed|zarr|keras|jax|torch|tensorflow|.*(nvrtc|cublas).*"
)

if __name__ == "__main__":
    versions = {each.name: each.version for each in reversed(list(distributions()))}
    relevant = [f"{n} {v}" for n, v in sorted(versions.items()) if re.fullmatch(_RELEVANT, n)]
    print(f"Python {platform.python_version()}, kleor_dist {kd.__version__},", ", ".join(relevant))
    memory, disk = psutil.virtual_memory(), shutil.disk_usage(tempfile.gettempdir())
    print(
        f"{host.cores()} cores; GiB free: memory {memory.available >> 30}, disk {disk.free >> 30}"
    )
    if shutil.which("nvidia-smi"):
        facts = "name,compute_cap,memory.total,memory.free,driver_version"
        subprocess.run(["nvidia-smi", f"--query-gpu={facts}", "--format=csv"], check=False)
    try:
        print(f"CUDA starts, with {choose_device('cuda').own_memory() >> 30} GiB for partitions")
    except kd.KleorError as error:
        sys.exit(str(error))
