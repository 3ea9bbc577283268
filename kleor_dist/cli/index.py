"""`kleor index`."""

from argparse import Namespace

import kleor_dist as kd
from kleor_dist.cli import options
from kleor_dist.errors import InvalidInput


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "index", index)
    add = parser.add_argument
    add(
        "source", nargs="+", metavar="SOURCE", help=".npy, .npz or zarr: files, folders or patterns"
    )
    options.add_store(parser)
    add("--model", metavar="M.keras", help="project the cases, and predict their classes")
    add("--layer", metavar="NAME", help="a name or index, logits, last_conv; default: penultimate")
    add("--target", metavar="COL", help="each case's class: an array's name, or a .npy file")
    add("--label", metavar="COL", help="ground truth, likewise")
    add("--id", metavar="COL", help="your own keys, likewise")
    add(
        "--distance",
        default="euclidean",
        metavar="D",
        help="euclidean (default), cosine, manhattan, chebyshev, or a Minkowski power",
    )
    add("--shard-rows", type=int, metavar="N", help="default: up to 32 MiB of cases")
    add("--allow-shrink", action="store_true", help="accept the loss of over half the cases")
    add("--dry-run", action="store_true", help="print what would be projected; write nothing")
    options.add_json(parser)
    options.add_cluster(parser)


def index(arguments: Namespace) -> None:
    """Build a store from a source, or bring it up to date."""
    if arguments.layer and not arguments.model:
        raise InvalidInput("--layer needs --model.")
    layer = arguments.layer or "penultimate"
    layer = int(layer) if layer.removeprefix("-").isdecimal() else layer
    projection = kd.LatentSpaceProjection(arguments.model, layer) if arguments.model else None
    with options.cluster(arguments) as client:
        outcome = (kd.plan_index if arguments.dry_run else kd.build_index)(
            arguments.source,
            arguments.store,
            targets=arguments.target,
            labels=arguments.label,
            ids=arguments.id,
            projection=projection,
            distance=arguments.distance,
            shard_rows=arguments.shard_rows,
            allow_shrink=arguments.allow_shrink,
            client=client,
            device=arguments.device,
        )
    options.show(outcome.info() if isinstance(outcome, kd.Index) else outcome._asdict(), arguments)
