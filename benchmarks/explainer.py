"""Times Xplique's `KLEORGlobalSim` or ours, in a process of its own, and prints JSON.

Usage: python explainer.py MODULE DATA.npz BATCH_SIZE...
"""

import importlib
import json
import sys
import time

import numpy as np

if __name__ == "__main__":
    data = dict(np.load(sys.argv[2]))
    explainer_class = importlib.import_module(sys.argv[1]).KLEORGlobalSim
    times = []
    for batch_size in sys.argv[3:]:
        marks = [time.perf_counter()]
        explainer = explainer_class(
            data["cases"], data["targets"], data["labels"], 5, None, "all", int(batch_size)
        )
        for _ in range(3):
            explainer.explain(data["queries"], data["query_targets"])
            marks.append(time.perf_counter())
        times.append(np.diff(marks).tolist())
    print(json.dumps({"first": times[0][0], "warm": min(np.mean(each[1:]) for each in times)}))
