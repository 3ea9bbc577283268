"""Batch systems. A submitted job is a driver, which may start worker jobs of its own."""
