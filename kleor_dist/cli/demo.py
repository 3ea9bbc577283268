"""`kleor demo`."""

from argparse import Namespace
from pathlib import Path

from kleor_dist.cli import shared


def register(commands: shared.Commands) -> None:
    parser = shared.add_command(commands, "demo", demo)
    parser.add_argument(
        "--out", type=Path, default=Path("kleor-demo"), metavar="DIR", help="default: kleor-demo"
    )


def demo(arguments: Namespace) -> None:
    """Train a small network on digits, index them on two workers, and write a report."""
    from kleor_dist.jobs.demo import run_demo

    run_demo(arguments.out, say=print)
