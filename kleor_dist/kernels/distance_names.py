"""The names of the distances. Checking an option needs these, and should not wait for NumPy."""

import math
from contextlib import suppress
from numbers import Real

from kleor_dist.errors import InvalidInput

# Each norm goes by its power. Cosine, which has none, takes a number that no norm can.
COSINE, MANHATTAN, EUCLIDEAN, CHEBYSHEV = 0.0, 1.0, 2.0, math.inf
CALLABLE = "callable"
_NAMED = {"euclidean": EUCLIDEAN, "cosine": COSINE, "manhattan": MANHATTAN, "chebyshev": CHEBYSHEV}
_MINKOWSKI = "minkowski-"


def power_of(name: str) -> float:
    """`name` is one that `distance_name` gave. Any layout serves a callable."""
    if name.startswith(_MINKOWSKI):
        return float(name.removeprefix(_MINKOWSKI))
    return EUCLIDEAN if name == CALLABLE else _NAMED[name]


def distance_name(distance: object) -> str:
    """The name under which a store records a distance, however the user spelt it."""
    if callable(distance):
        return CALLABLE
    power = math.nan
    if isinstance(distance, str):
        if distance in _NAMED:
            return distance
        with suppress(ValueError):
            power = float(distance.removeprefix(_MINKOWSKI))
    elif isinstance(distance, Real) and not isinstance(distance, bool):
        power = float(distance)
    if not power >= 1:
        raise InvalidInput(
            f"distance must be one of {', '.join(_NAMED)}, a Minkowski power of at least 1, "
            f"or a callable; not {distance!r}."
        )
    names = {named: name for name, named in _NAMED.items()}
    return names.get(power, f"{_MINKOWSKI}{power}".removesuffix(".0"))
