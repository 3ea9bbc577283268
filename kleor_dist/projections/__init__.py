"""Inputs in, features out. Importing this package imports neither Keras nor PyTorch."""

from kleor_dist.projections.generic import Projection
from kleor_dist.projections.gradients import Saliency
from kleor_dist.projections.models import (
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
