"""`kleor explain`."""

from argparse import Namespace

import kleor_dist as kd
from kleor_dist.cli import options


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "explain", explain)
    add = parser.add_argument
    options.add_store(parser)
    add("queries", nargs="+", metavar="QUERIES", help="files, as for `kleor index`")
    add("--out", required=True, metavar="FILE", help=".parquet, .csv or .jsonl")
    add("-k", type=int, default=1, help="semi-factuals for each query (default: 1)")
    add(
        "--method",
        default="global-sim",
        metavar="M",
        help="global-sim (default), sim-miss, attr-sim, counterfactual or similar",
    )
    add("--against", metavar="CLASS", help="take each NUN from this class")
    add("--against-column", metavar="COL", help="the same with a class for each query; as --target")
    add("--target", metavar="COL", help="each query's class: an array's name, or a .npy file")
    options.add_version(parser)
    options.add_cluster(parser)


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
        )
    print(
        f"Explained {done.queries:,} queries with version {index.version} in {arguments.out}; "
        f"{done.without_semi_factual:,} have no semi-factual."
    )
