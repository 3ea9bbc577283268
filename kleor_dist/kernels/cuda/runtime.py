from kleor_dist.kernels.seam import Device


def start_cuda() -> Device:
    raise ImportError("No CUDA kernels")
