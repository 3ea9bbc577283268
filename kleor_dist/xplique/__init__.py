"""Xplique's KLEOR classes, as thin wrappers over an index."""

from kleor_dist.xplique.explainers import KLEORAttrSim, KLEORGlobalSim, KLEORSimMiss

__all__ = ["KLEORAttrSim", "KLEORGlobalSim", "KLEORSimMiss"]
