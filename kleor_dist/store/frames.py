"""Cases' features exactly as their classifier takes them, so that a query can borrow their values.

The stored features will not do: they have lost blanks, capitals, types and the layout of dates.
"""

from typing import Any

import numpy as np

from kleor_dist.store.catalog import Catalog
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import StoredArray
from kleor_dist.store.zarr_arrays import write_array


def as_bytes(table: Any) -> np.ndarray:
    """An Arrow table, as a stream."""
    import pyarrow as pa

    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def write_frame(storage: Storage, frame: Any) -> StoredArray:
    """Each text is kept once, and a category that no row has is not kept at all."""
    import pyarrow as pa

    def compact(values: Any) -> Any:
        values = _decoded(pa.array(values, from_pandas=True))
        is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
        return values.cast(pa.string()).dictionary_encode() if is_text else values

    table = pa.table({name: compact(frame[name]) for name in frame})
    return write_array(storage, "features", as_bytes(table))


def read_frame(catalog: Catalog, rows: np.ndarray) -> Any:
    """A data frame of these rows, which are in order. A missing text is NaN."""
    import pyarrow as pa

    pieces = []
    for shard, _, offsets in catalog.by_shard(rows):
        assert shard.frame
        table = pa.ipc.open_stream(pa.py_buffer(catalog.read(shard.frame))).read_all()
        taken = table.take(offsets) if table.num_columns else table
        pieces.append(pa.table([*map(_decoded, taken.columns)], taken.column_names))
    frame = pa.concat_tables(pieces, promote_options="permissive").to_pandas(use_threads=False)
    for name in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        frame[name] = frame[name].astype(object).where(frame[name].notna(), np.nan)
    return frame


def _decoded(values: Any) -> Any:
    return values.cast(values.type.value_type) if hasattr(values.type, "index_type") else values
