"""Arrays in, candidates out. No Dask and no files; docs/exactness.md proves the bounds."""
