"""The projections, under their public name. They are written in `models/`."""

from kleor_dist.models.generic import Projection
from kleor_dist.models.keras.gradients import Saliency
from kleor_dist.models.networks import (
    AttributionProjection,
    HadamardProjection,
    LatentSpaceProjection,
)

__all__ = [
    "AttributionProjection",
    "HadamardProjection",
    "LatentSpaceProjection",
    "Projection",
    "Saliency",
]
