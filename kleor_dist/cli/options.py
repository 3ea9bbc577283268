"""What several commands share."""

import json
from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"


def add_command(
    commands: Commands, name: str, run: Callable[[Namespace], int | None]
) -> ArgumentParser:
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_store(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a path or s3:// URL")


def add_version(parser: ArgumentParser, default: str = "the current one") -> None:
    parser.add_argument("--version", type=int, metavar="N", help=f"default: {default}")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_cluster(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("where to run (default: in this process, on all cores)")
    where = group.add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="a running Dask scheduler")
    where.add_argument("--workers", type=int, metavar="N", help="start N local worker processes")
    group.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda"),
        default="auto",
        help="auto (default) uses the GPU of a Dask-CUDA worker",
    )
    group.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module that defines the model's custom layers",
    )


def cluster(arguments: Namespace) -> AbstractContextManager[Any]:
    from kleor_dist.jobs.clusters import connect
    from kleor_dist.models.keras.runtime import import_custom_modules

    import_custom_modules(arguments.imports)
    return connect(arguments.scheduler, arguments.workers, arguments.device)


def show(facts: Mapping[str, object], arguments: Namespace) -> None:
    if arguments.json:
        print(json.dumps(facts))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
        print(f"{name.replace('_', ' '):<{width}}  {'none' if text in (None, '') else text}")
