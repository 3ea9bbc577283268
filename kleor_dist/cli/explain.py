"""`kleor explain` and `kleor report`."""

from argparse import ArgumentParser, Namespace

import kleor_dist as kd
from kleor_dist.cli import options
from kleor_dist.errors import InvalidInput


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "explain", explain)
    parser.add_argument(
        "--out", required=True, metavar="FILE", help=".parquet, .csv, .jsonl or .html"
    )
    _add_arguments(parser)
    parser = options.add_command(commands, "report", report)
    parser.add_argument("--out", default="report.html", metavar="FILE", help="default: report.html")
    _add_arguments(parser)


def _add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_store(parser)
    add("queries", nargs="+", metavar="QUERIES", help="files or folders, as for `kleor index`")
    add("-k", type=int, default=1, help="semi-factuals for each query (default: 1)")
    add(
        "--method",
        default="global-sim",
        metavar="M",
        help="global-sim (default), sim-miss, attr-sim, counterfactual or similar",
    )
    add("--against", metavar="CLASS", help="take each NUN from this class")
    add("--against-column", metavar="COL", help="the same with a class for each query; as --target")
    add("--target", metavar="COL", help="each query's class: a column, or a .npy file")
    add("--sample", type=int, metavar="N", help="only N of the queries, evenly spaced")
    options.add_version(parser)
    options.add_cluster(parser)


def report(arguments: Namespace) -> None:
    """Show queries with their semi-factuals and NUNs on one self-contained page."""
    from kleor_dist.jobs.batch import is_page

    if not is_page(arguments.out):
        raise InvalidInput(f"Cannot write {arguments.out}: a report's name must end in .html.")
    explain(arguments)


def explain(arguments: Namespace) -> None:
    """Find the semi-factuals and nearest unlike neighbour of each query."""
    from kleor_dist.jobs.batch import explain_files

    with options.cluster(arguments) as client:
        index = kd.open_index(
            arguments.store, version=arguments.version, client=client, device=arguments.device
        )
        done = explain_files(
            index,
            arguments.queries,
            arguments.out,
            target=arguments.target,
            k=arguments.k,
            method=arguments.method,
            against=arguments.against,
            against_column=arguments.against_column,
            sample=arguments.sample,
        )
    print(
        f"Explained {done.queries:,} queries with version {index.version} in {arguments.out}; "
        f"{done.without_semi_factual:,} have no semi-factual."
    )
