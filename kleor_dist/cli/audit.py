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
    add(
        "--queries",
        nargs="+",
        metavar="QUERIES",
        help="a test set, to find which of its cases leak from the index, or are unlike any there",
    )
    add(
        "--duplicate-distance",
        type=float,
        metavar="D",
        help="within which two cases are duplicates; by default, the cases decide it",
    )
    shared.add_version(parser)
    shared.add_source(parser)
    shared.add_cluster(parser)


def audit(arguments: Namespace) -> None:
    """Find wrong labels, outliers and duplicates, or a test set's leaks."""
    from kleor_dist.query.outputs import audit_files, require_apart
    from kleor_dist.store.fs import absolute

    with shared.cluster(arguments) as client:
        index = shared.open_index(arguments, client)
        audit_files(arguments.out, index.lookup)  # Refuse now, and not after the work.
        for name in ("audit.parquet", "audit.html") if arguments.queries else ():
            queries = [*map(absolute, arguments.queries)]
            require_apart(f"{arguments.out}/{name}", "queries", queries, None, ())
        index.lookup.require_source()
        found = index.audit(
            arguments.by, queries=arguments.queries, duplicate_distance=arguments.duplicate_distance
        )
    found.save(arguments.out)
    print(f"{found}. See audit.html and audit.parquet in {arguments.out}.")
