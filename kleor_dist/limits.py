"""Stated limits. The proofs in docs/exactness.md rest on the first four."""

from collections.abc import Collection
from numbers import Integral

from kleor_dist.errors import InvalidInput

MAX_WIDTH = 2**20
MAX_MAGNITUDE = 1e150
MIN_MAGNITUDE = 1e-150
MAX_WEIGHT = 1e9  # and its inverse is the least, but for 0
MAX_K = 100_000
MAX_CATEGORIES = 100_000  # in one column
MAX_LINE = 2**22  # of a text file
MAX_IMAGE_PIXELS = 150_000_000  # in a file, before it is resized
MAX_REPORT_CASES = 50_000  # queries, semi-factuals and NUNs on one page
MAX_PLOT_CASES = 400


def require_count(name: str, value: object, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise InvalidInput(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InvalidInput(f"{name} must be one of {', '.join(choices)}; not {value!r}.")


def require_report_length(queries: int, k: int) -> None:
    if queries > (most := MAX_REPORT_CASES // (k + 2)):
        raise InvalidInput(
            f"A page holds {MAX_REPORT_CASES:,} cases, so with k={k} at most {most:,} queries, "
            f"not {queries:,}. Choose fewer (--sample), or write a table."
        )
