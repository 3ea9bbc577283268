"""What the data means, decided once for a version.

Readers give `RawBatch`es and guess nothing. `profiles.py` counts what they hold, `inference.py`
settles a `Schema` from the counts of all files, and `encoding.py` applies it to cases and queries
alike. `ranges.py` completes the schema from the stored shards. Arrays of numbers need no Arrow, so
the modules that import it are imported only when a column needs them.
"""
