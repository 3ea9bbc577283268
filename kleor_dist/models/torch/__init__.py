"""PyTorch modules as projections."""
