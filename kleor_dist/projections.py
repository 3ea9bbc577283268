"""The projections, under their public name. They are written in `models/`."""

from kleor_dist.models.generic import Projection
from kleor_dist.models.keras.gradients import Saliency
from kleor_dist.models.networks import (
    AttributionProjection,
    HadamardProjection,
    LatentSpaceProjection,
)
from kleor_dist.models.pretrained.projection import PretrainedProjection

__all__ = [
    "AttributionProjection",
    "HadamardProjection",
    "LatentSpaceProjection",
    "PretrainedProjection",
    "Projection",
    "Saliency",
]
