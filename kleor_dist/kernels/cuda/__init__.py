"""The tile operations for CuPy arrays, compiled by Numba for CUDA."""
