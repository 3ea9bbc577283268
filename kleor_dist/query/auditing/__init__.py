"""Putting every case to its own index as a query. `run.py` has the flow."""
