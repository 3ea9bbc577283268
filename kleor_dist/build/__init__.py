"""Building: making a store match its source. `run.py` takes the steps in order."""
