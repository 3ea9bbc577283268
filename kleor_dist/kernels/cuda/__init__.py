"""The search on an NVIDIA card: CUDA C++ in `sources/`, which CuPy compiles and launches."""
