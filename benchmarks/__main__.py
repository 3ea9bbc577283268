"""One table of everything: python -m benchmarks [SECTION[:ARGUMENT]]...

An argument is a size, or for the search sections a part of a line's name.
"""

import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import timing, workloads

MODULES = {
    "search": ["headlines", "other_peers", "shapes", "methods"],
    "hard_shapes": ["hard_shapes"],
    "growth": [
        "tiny_files",
        "zarr_chunks",
        "report_from_csv",
        "report_from_tar",
        "long_id",
        "results",
    ],
    "constraints": ["constrained_latent", "constrained_table"],
    "sentences": ["checked_sentences", "dice", "semi_factual_measures"],
    "interfaces": ["explainers", "command_line", "building", "projecting"],
    "tasks": ["tasks"],
    "projection": ["decoding", "keras_models", "torch_model", "sentences", "classifier"],
    "sources": ["tables", "images"],
    "reindex": ["no_op", "append", "appends", "small_appends", "small_table_appends", "shards"],
    "scaling": ["two_projecting", "two_searching", "ten_million", "out_of_core", "million_queries"],
    "audit": ["audit", "beside_datalab", "wrong_labels"],
}
SECTIONS = {section: module for module, sections in MODULES.items() for section in sections}


def run(section, *arguments):
    measure = getattr(import_module(f"benchmarks.{SECTIONS[section]}"), section)
    workloads.CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workloads.CACHE) as folder:
        measure(Path(folder), *(int(each) if each.isdecimal() else each for each in arguments))


if __name__ == "__main__":
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if sys.argv[1:2] == ["--only"]:
        sys.exit(run(*sys.argv[2].split(":")))
    if any(each.split(":")[0] not in SECTIONS for each in sys.argv[1:]):
        sys.exit(f"{__doc__}\nSections: {', '.join(SECTIONS)}")
    import_module("faiss")  # So that its BLAS kernel is among those printed.
    print(timing.describe_machine(), end="\n\n")
    timing.print_header("Measure", "Ours, s", "Peer, s", "Ratio", "Peer", "Note")
    # A process for each, so that none inherits another's memory or threads.
    command = [sys.executable, "-m", "benchmarks", "--only"]
    sys.exit(max(subprocess.call([*command, each]) for each in sys.argv[1:] or SECTIONS))
