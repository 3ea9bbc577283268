"""Keras models: their files, their graphs, and running them."""
