"""Inputs in, features out. Importing these modules imports neither Keras nor PyTorch."""
