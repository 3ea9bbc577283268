"""Named in a job's `imports`, this holds it before its second batch of queries.

The job writes its process id to `held`, in its folder, and goes on once there is a file `open`.
"""

import os
from pathlib import Path

from kleor_dist.index import Index
from tests.cluster.tools import eventually

explain_from = Index.explain_from


def explain_when_open(index, origin, *arguments, **options):
    if origin.name == "q1.npz":
        Path("held.draft").write_text(str(os.getpid()))
        Path("held.draft").replace("held")
        eventually(Path("open").exists)
    return explain_from(index, origin, *arguments, **options)


Index.explain_from = explain_when_open
