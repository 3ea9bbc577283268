"""Asking: from queries to answers, and from rows to cases. `run.py` takes the steps in order."""
