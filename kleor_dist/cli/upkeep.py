"""`kleor info`, `diff`, `verify`, `restore` and `gc`."""

from argparse import Namespace

import kleor_dist as kd
from kleor_dist.cli import shared


def register(commands: shared.Commands) -> None:
    parsers = {
        run: shared.add_command(commands, run.__name__, run)
        for run in (info, diff, verify, restore, gc)
    }
    for parser in parsers.values():
        shared.add_store(parser)
    shared.add_version(parsers[info])
    shared.add_json(parsers[info])
    parsers[diff].add_argument("before", type=int, metavar="A", help="a version's number")
    parsers[diff].add_argument("after", type=int, metavar="B", help="another")
    parsers[diff].add_argument(
        "--out", metavar="FILE", help="for each case that differs: .parquet, .csv or .jsonl"
    )
    shared.add_json(parsers[diff])
    shared.add_version(parsers[verify], default="all that are kept")
    shared.add_cluster(parsers[verify])
    parsers[restore].add_argument("version", type=int, metavar="VERSION")
    parsers[gc].add_argument(
        "--keep-days", type=float, metavar="DAYS", help="after a version is superseded (default: 7)"
    )
    shared.add_json(parsers[gc])


def info(arguments: Namespace) -> None:
    """Describe a store."""
    shared.show_index(kd.open_index(arguments.store, version=arguments.version).info(), arguments)


def diff(arguments: Namespace) -> None:
    """Show what changed between two versions."""
    found = kd.diff(arguments.store, arguments.before, arguments.after)
    if arguments.out:
        found.save(arguments.out)
    facts = found.summary()
    if not arguments.json:
        facts["flips"] = ["{from} to {to}: {cases:,}".format(**each) for each in facts["flips"]]
    shared.show(facts, arguments)


def verify(arguments: Namespace) -> None:
    """Check every byte of a store."""
    with shared.cluster(arguments) as client:
        count = kd.verify(arguments.store, version=arguments.version, client=client)
    print(f"All {count:,} files are intact.")


def restore(arguments: Namespace) -> None:
    """Make an old version current again."""
    number = kd.restore(arguments.store, arguments.version)
    print(f"Version {arguments.version} is current again, as version {number}.")


def gc(arguments: Namespace) -> None:
    """Free what no kept version needs."""
    keep = {} if arguments.keep_days is None else {"keep_days": arguments.keep_days}
    freed = kd.gc(arguments.store, **keep)._asdict()
    if not arguments.json:
        freed = {name + " freed" * (name != "postponed"): each for name, each in freed.items()}
    shared.show(freed, arguments)
