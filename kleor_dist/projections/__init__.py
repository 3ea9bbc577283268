"""Inputs in, features out. Importing this package does not import Keras."""

from kleor_dist.projections.latent import LatentSpaceProjection

__all__ = ["LatentSpaceProjection"]
