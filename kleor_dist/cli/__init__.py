"""The `kleor` command. Each command imports what it needs when it runs, to keep `--help` quick."""

import argparse
import os
import sys
from collections.abc import Sequence

from kleor_dist import __version__
from kleor_dist.cli import audit, demo, explain, index, jobs, shared, upkeep
from kleor_dist.errors import KleorError
from kleor_dist.jobs.exits import exit_code


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="kleor", description="Explain a classifier's predictions with real training cases."
    )
    parser.add_argument("--version", action="version", version=f"kleor_dist {__version__}")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=shared.Command
    )
    for module in (index, explain, audit, upkeep, jobs, demo):
        module.register(commands)
    arguments = parser.parse_args(argv)
    # A batch on each core beats all cores on each batch. In a user's own process, theirs stands.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    try:
        status = int(arguments.run(arguments) or 0)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # As after `| head`. Python would flush once more at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (KleorError, KeyboardInterrupt) as error:
        print(f"kleor: {str(error) or 'interrupted.'}", file=sys.stderr)
        return exit_code(error)
