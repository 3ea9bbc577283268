"""The kernels' source, and what Python and CUDA have to agree on: constants, and one struct."""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from kleor_dist.kernels import bounds, distance_names, metrics, partition, sweeps

WARP = 32
BLOCK_THREADS = 128
SCREEN_BLOCKS = 3  # That many of its blocks fit on a multiprocessor, by their registers.
GROUP = 32  # visitors of a cell that a warp screens together
CELL_RUN = 16  # cells whose boxes one thread tests
KEY_DISTANCE_BITS = 43  # The other 21 hold a count of up to limits.MAX_WIDTH features.
SCREENED, ESTIMATED, FOUND, KEPT = range(4)  # in `tally`
LISTED, TAKEN = range(2)  # in `task_counts`

FILES = (
    "instructions",
    "warps",
    "limits",
    "permits",
    "sketches",
    "visits",
    "estimates",
    "screen",
    "candidates",
)
CANDIDATE = np.dtype(
    [("lowest", "u8"), ("row", "i8"), ("norm", "f8"), ("probe", "i4"), ("position", "i4")]
)

# Every kernel takes this one struct, and reads the fields that it needs. Each is 8 bytes.
_FIELDS = {
    # The metric.
    "power": "double",
    **dict.fromkeys(["width", "is_table", "categories"], "Long"),
    "columns": "const double*",
    # The question. `sides` counts those that have limits.
    **dict.fromkeys(["all_probes", "sides", "k", "counting", "same_class"], "Long"),
    **dict.fromkeys(["anchors", "queries"], "const Probe*"),
    **dict.fromkeys(["probe_norms", "radii", "table_points"], "const double*"),
    "excluded": "const Long*",
    **dict.fromkeys(["limits", "bounds"], "Key*"),
    # The partition; see `partition.py`. An array that is empty there is null here.
    **dict.fromkeys(["point_width", "axis_count", "sketch_width", "cell_count"], "Long"),
    **dict.fromkeys(["scale", "radius_scale", "sketch_error", "scaling_slack"], "double"),
    **dict.fromkeys(["origin", "factors", "case_norms"], "const double*"),
    **dict.fromkeys(["starts", "cell_classes", "first_rows"], "const Long*"),
    **dict.fromkeys(["lows", "highs", "centres", "max_lengths", "max_errors"], "const float*"),
    **dict.fromkeys(["steps", "squares"], "const float*"),
    "tiles": "const unsigned*",
    "cases": "const Case*",
    **dict.fromkeys(["shards", "offsets"], "const int*"),
    **dict.fromkeys(["case_classes", "repeats", "cell_repeats"], "const int*"),
    # The sweep.
    **dict.fromkeys(["first_probe", "probe_count", "surplus_repeats"], "Long"),
    "probe_classes": "const Long*",
    **dict.fromkeys(["centred", "coordinates", "slacks"], "double*"),
    "points": "float*",
    **dict.fromkeys(["nearest", "tally"], "Key*"),
    "visitors": "unsigned short*",
    **dict.fromkeys(["visitor_counts", "task_counts"], "int*"),
    "tasks": "int2*",
    "coded": "uint2*",
    # Its constraints; see `permits.py`.
    "rank_columns": "Long",
    **dict.fromkeys(["ranks", "cell_ranks", "rank_lows", "rank_highs"], "const int*"),
    # Candidates.
    **dict.fromkeys(["capacity", "kept_count", "pool_count"], "Long"),
    **dict.fromkeys(["found", "kept", "pool"], "Candidate*"),
    "pool_features": "Probe*",
}
_STRUCT = np.dtype([(name, "f8" if kind == "double" else "i8") for name, kind in _FIELDS.items()])
_CONSTANTS = {
    bounds: "FLOAT64_MARGIN FLOAT32_MARGIN FLOAT64_UNDERFLOW FLOAT32_UNDERFLOW UNIT_VECTOR_ERROR "
    "FARTHEST_SKETCH UNPLACED",
    distance_names: "COSINE EUCLIDEAN MANHATTAN",
    metrics: "LOW RANGE WEIGHT",
    partition: "BOX_WIDTH GUESSING_WIDTH MIXED TILE_ROWS",
    sweeps: "ANCHOR QUERY",
}
_OWN_CONSTANTS = (
    "WARP BLOCK_THREADS SCREEN_BLOCKS GROUP CELL_RUN KEY_DISTANCE_BITS SCREENED ESTIMATED "
    "FOUND KEPT LISTED TAKEN"
)
_C_TYPES = {"u8": "Key", "i8": "Long", "i4": "int", "f4": "float", "f8": "double"}


class Arguments:
    """The struct. It also holds each array that it points to, which must outlive the launch."""

    def __init__(self, **values: Any) -> None:
        self.packed, self._held = np.zeros(1, _STRUCT), dict[str, Any]()
        self.set(**values)

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            if _FIELDS[name].endswith("*"):
                self._held[name] = value
                self.packed[name] = 0 if value is None else value.data.ptr
            else:
                self.packed[name] = value

    def forget(self, *names: str) -> None:
        self.set(**{name: None for name in names if name in self._held})


@cache
def source(case_type: np.dtype, probe_type: np.dtype) -> str:
    """For features of these types. The probes' holds the cases'."""
    folder = files(__package__) / "sources"
    parts = [(folder / f"{name}.cuh").read_text("utf-8") for name in FILES]
    return "\n".join([*_declarations(case_type, probe_type), *parts])


def _declarations(case_type: np.dtype, probe_type: np.dtype) -> list[str]:
    def c_type(dtype: np.dtype) -> str:
        return _C_TYPES[dtype.str[1:]]

    constants = {
        n: getattr(module, n) for module, names in _CONSTANTS.items() for n in names.split()
    }
    constants |= {name: globals()[name] for name in _OWN_CONSTANTS.split()}
    candidate = " ".join(f"{c_type(CANDIDATE[name])} {name};" for name in CANDIDATE.names or ())
    fields = " ".join(f"{kind} {name};" for name, kind in _FIELDS.items())
    return [
        "using Key = unsigned long long;",
        "using Long = long long;",
        f"using Case = {c_type(case_type)};",
        f"using Probe = {c_type(probe_type)};",
        *(f"constexpr auto {name} = {value!r};" for name, value in constants.items()),
        f"struct Candidate {{ {candidate} }};",
        f"struct Arguments {{ {fields} }};",
    ]
