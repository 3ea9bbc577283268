"""`kleor audit`."""

from argparse import Namespace

from kleor_dist.cli import shared


def register(commands: shared.Commands) -> None:
    parser = shared.add_command(commands, "audit", audit)
    shared.add_store(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="for audit.parquet and audit.html")
    add(
        "--by",
        choices=("prediction", "label"),
        default="prediction",
        help="prediction (default), or label to find mislabelled cases",
    )
    shared.add_version(parser)
    shared.add_source(parser)
    shared.add_cluster(parser)


def audit(arguments: Namespace) -> None:
    """Find the cases that are nearer another class than their own, and other faults."""
    from kleor_dist.audit import audit_files

    with shared.cluster(arguments) as client:
        index = shared.open_index(arguments, client)
        audit_files(arguments.out, index.lookup)  # Refuse now, and not after the work.
        index.lookup.require_source()
        found = index.audit(arguments.by)
    found.save(arguments.out)
    print(f"{found}. See audit.html and audit.parquet in {arguments.out}.")
