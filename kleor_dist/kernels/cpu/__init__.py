"""The tile operations for NumPy arrays, compiled by Numba."""
