"""What several commands share."""

import json
import re
import sys
from argparse import (
    SUPPRESS,
    Action,
    ArgumentParser,
    BooleanOptionalAction,
    Namespace,
    _SubParsersAction,
)
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

type Commands = _SubParsersAction[Command]


class Command(ArgumentParser):
    """Gets its arguments only once it is chosen, so that `kleor --help` imports no options."""

    add_arguments: Callable[[ArgumentParser], None] | None = None

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self.add_arguments:
            self.add_arguments(self)
        return super().parse_known_args(_with_negative_values(args), namespace)


def _with_negative_values(words: Sequence[str] | None) -> list[str]:
    """argparse would take the `-7,-8` of `--missing -7,-8` for an option."""
    joined: list[str] = []
    for word in sys.argv[1:] if words is None else words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-[\d.]", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def add_command(
    commands: Commands,
    name: str,
    run: Callable[[Namespace], int | None],
    add_arguments: Callable[[ArgumentParser], None] | None = None,
) -> ArgumentParser:
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.add_arguments = add_arguments
    parser.set_defaults(run=run)
    return parser


class _Gather(Action):
    """A list or dict grows when its flag is repeated. An empty value clears the option."""

    def __call__(
        self, parser: Any, namespace: Namespace, text: Any, flag: str | None = None
    ) -> None:
        try:
            value = self.const(text) if text else None
        except ValueError:
            parser.error(f"argument {flag}: expected {self.metavar}, not {text!r}")
        earlier = getattr(namespace, self.dest, None)
        if isinstance(value, list) and isinstance(earlier, list):
            value = earlier + value
        elif isinstance(value, dict) and isinstance(earlier, dict):
            for column in earlier.keys() & value.keys():
                if not (isinstance(earlier[column], list) and isinstance(value[column], list)):
                    parser.error(f"argument {flag}: {column or 'it'} is given twice")
                value[column] = earlier[column] + value[column]
            value = earlier | value
        setattr(namespace, self.dest, value)


def add_options(parser: ArgumentParser, declaration: type) -> None:
    """One that is not given stays absent, since a build then keeps its last value."""
    from kleor_dist.options import FileOptions, options_of

    of_files = parser.add_argument_group("how the files are written")
    for name, option in options_of(declaration).items():
        if option.text is None:
            continue
        add = (of_files if name in options_of(FileOptions) else parser).add_argument
        flag, shown = option.flag or f"--{name.replace('_', '-')}", option.help.replace("%", "%%")
        if option.text.metavar:
            shown += f" Default: {option.default}." * (option.default is not None)
            how: dict[str, Any] = {
                "action": _Gather,
                "const": option.text.parse,
                "metavar": option.text.metavar,
            }
        else:
            how = {"action": BooleanOptionalAction if option.default else "store_true"}
        add(flag, dest=name, default=SUPPRESS, help=shown, **how)


def given_options(arguments: Namespace, declaration: type) -> Any:
    from kleor_dist.options import options_of

    return {
        name: value for name, value in vars(arguments).items() if name in options_of(declaration)
    }


def add_store(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a path or s3:// URL")


def add_version(parser: ArgumentParser, default: str = "the current one") -> None:
    parser.add_argument("--version", type=int, metavar="N", help=f"default: {default}")


def add_source(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--source",
        action="append",
        metavar="SOURCE",
        help="where the cases are now, if a page shows them and they have moved",
    )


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


def open_index(arguments: Namespace, client: Any, **given: Any) -> Any:
    from kleor_dist.api import open_index

    options = {name: getattr(arguments, name) for name in ("version", "source", "device")}
    return open_index(arguments.store, client=client, **options, **given)


def show(facts: Mapping[str, object], arguments: Namespace) -> None:
    if arguments.json:
        print(json.dumps(facts))
        return
    shown = {name: _as_text(value) for name, value in facts.items() if value not in ([], (), {})}
    width = max(map(len, shown))
    for name, lines in shown.items():
        for number, line in enumerate(lines):
            print(f"{name.replace('_', ' ') * (number == 0):<{width}}  {line}")


def show_index(facts: dict[str, Any], arguments: Namespace) -> None:
    if not arguments.json:  # For a reader, `categories` and `classes` have said these.
        facts.pop("categorical", None)
        if facts["class_count"] == len(facts["classes"]) > 0:
            del facts["class_count"]
    show(facts, arguments)


def _as_text(value: object) -> list[str]:
    """A line for each item where they are phrases; otherwise one for all."""
    if isinstance(value, dict):
        items = [
            f"{name} ({each:,})" if isinstance(each, int | float) else f"{name}: {each}"
            for name, each in value.items()
        ]
    elif isinstance(value, list | tuple):
        items = list(map(str, value))
    else:
        return ["none" if value in (None, "") else str(value)]
    return items if any(": " in item or len(item) > 40 for item in items) else [", ".join(items)]
