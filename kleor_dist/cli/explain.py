"""`kleor explain` and `kleor report`."""

from argparse import ArgumentParser, Namespace

from kleor_dist.cli import shared
from kleor_dist.errors import InvalidInput


def register(commands: shared.Commands) -> None:
    parser = shared.add_command(commands, "explain", explain, _add_arguments)
    parser.add_argument(
        "--out", required=True, metavar="FILE", help=".parquet, .csv, .jsonl or .html"
    )
    parser = shared.add_command(commands, "report", report, _add_arguments)
    parser.add_argument("--out", default="report.html", metavar="FILE", help="default: report.html")


def _add_arguments(parser: ArgumentParser) -> None:
    from kleor_dist.query.options import ExplainFilesOptions

    shared.add_store(parser)
    parser.add_argument(
        "queries", nargs="+", metavar="QUERIES", help="files or folders, as for `kleor index`"
    )
    shared.add_options(parser, ExplainFilesOptions)
    parser.add_argument(
        "--classifier",
        metavar="FILE.joblib",
        help="the one that the index was built with, to predict the queries' classes",
    )
    shared.add_version(parser)
    shared.add_source(parser)
    shared.add_cluster(parser)


def report(arguments: Namespace) -> None:
    """Show queries with their semi-factuals and NUNs on one self-contained page."""
    from kleor_dist.jobs.batch import is_page

    if not is_page(arguments.out):
        raise InvalidInput(f"Cannot write {arguments.out}: a report's name must end in .html.")
    explain(arguments)


def explain(arguments: Namespace) -> None:
    """Find the semi-factuals and nearest unlike neighbour of each query."""
    from kleor_dist.jobs.batch import explain_files
    from kleor_dist.query.options import ExplainFilesOptions

    with shared.cluster(arguments) as client:
        index = shared.open_index(arguments, client, classifier=arguments.classifier)
        options = shared.given_options(arguments, ExplainFilesOptions)
        done = explain_files(index, arguments.queries, arguments.out, **options)
    print(
        f"Explained {done.queries:,} queries with version {index.version} in {arguments.out}; "
        f"{done.without_semi_factual:,} have no semi-factual."
    )
