"""Which distance a search measures by."""

import math
from contextlib import suppress
from numbers import Real
from typing import NamedTuple

from kleor_dist.errors import InvalidInput

# Each norm goes by its power. Cosine, which has none, takes a number that no norm can.
COSINE, MANHATTAN, EUCLIDEAN, CHEBYSHEV = 0.0, 1.0, 2.0, math.inf
CALLABLE = "callable"
_NAMED = {"euclidean": EUCLIDEAN, "cosine": COSINE, "manhattan": MANHATTAN, "chebyshev": CHEBYSHEV}
_MINKOWSKI = "minkowski-"


class Metric(NamedTuple):
    power: float
    categories: int = 0  # The last features are codes, which differ by 1 or not at all.

    @classmethod
    def named(cls, name: str, categories: int = 0) -> "Metric":
        """`name` is one that `distance_name` gave. Any layout serves a callable."""
        if name.startswith(_MINKOWSKI):
            return cls(float(name.removeprefix(_MINKOWSKI)), categories)
        if categories and name == "cosine":
            raise InvalidInput("Categories have no cosine distance; choose another distance.")
        return cls(EUCLIDEAN if name == CALLABLE else _NAMED[name], categories)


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
