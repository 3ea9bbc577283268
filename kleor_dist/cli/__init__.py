"""The `kleor` command. Each command imports what it needs when it runs, to keep `--help` quick."""

import argparse
import os
import sys
from collections.abc import Sequence

from kleor_dist import __version__
from kleor_dist.cli import demo, explain, index, upkeep
from kleor_dist.errors import ClusterError, KleorError, StorageError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="kleor", description="Explain a classifier's predictions with real training cases."
    )
    parser.add_argument("--version", action="version", version=f"kleor_dist {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (index, explain, upkeep, demo):
        module.register(commands)
    arguments = parser.parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Or TensorFlow buries our messages.
    try:
        return int(arguments.run(arguments) or 0)
    except KleorError as error:
        print(f"kleor: {error}", file=sys.stderr)
        return FAILED if isinstance(error, StorageError | ClusterError) else BAD_INPUT
    except KeyboardInterrupt:
        print("kleor: interrupted.", file=sys.stderr)
        return INTERRUPTED
