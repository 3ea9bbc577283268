"""Named in a job's `imports`, this holds it before its second batch of queries.

The job writes its process id to `held`, in its folder, and goes on once there is a file `open`.
"""

import os
from pathlib import Path

from kleor_dist.index import Index
from tests.cluster.tools import eventually

answer = Index.answer


def answer_when_open(index, queries, *arguments):
    if queries.origin.name == "q1.npz":
        Path("held.draft").write_text(str(os.getpid()))
        Path("held.draft").replace("held")
        eventually(Path("open").exists)
    return answer(index, queries, *arguments)


Index.answer = answer_when_open
