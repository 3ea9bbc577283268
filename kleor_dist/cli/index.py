"""`kleor index`."""

from argparse import ArgumentParser, Namespace

import kleor_dist as kd
from kleor_dist.cli import shared
from kleor_dist.errors import InvalidInput


def register(commands: shared.Commands) -> None:
    shared.add_command(commands, "index", index, _add_arguments)


def _add_arguments(parser: ArgumentParser) -> None:
    from kleor_dist.build.options import BuildOptions

    parser.epilog = "An option holds for later builds too. To clear one, give it '' or use --reset."
    add = parser.add_argument
    add(
        "source",
        nargs="+",
        metavar="SOURCE",
        help="files, folders or patterns: images, CSV, Parquet, JSON Lines, tar, TFRecord, .npy, "
        ".npz, zarr",
    )
    shared.add_store(parser)
    add(
        "--model",
        metavar="MODEL",
        help="A .keras or .h5 file, or hf:NAME[@REVISION] for a pretrained model or its folder. "
        "It projects the cases, and predicts their classes.",
    )
    add("--layer", metavar="NAME", help="A name or index, logits, last_conv. Default: penultimate.")
    shared.add_options(parser, BuildOptions)
    add("--dry-run", action="store_true", help="Print what would be projected; write nothing.")
    shared.add_json(parser)
    shared.add_cluster(parser)


def index(arguments: Namespace) -> None:
    """Build a store from a source, or bring it up to date."""
    from kleor_dist.build.options import BuildOptions
    from kleor_dist.log import account_log
    from kleor_dist.models.given import ModelFile
    from kleor_dist.options import name_or_number

    options, layer = shared.given_options(arguments, BuildOptions), arguments.layer
    if layer and not arguments.model:
        raise InvalidInput("--layer needs --model.")
    if arguments.model is not None:
        layer = name_or_number(layer) if layer else None
        options["projection"] = ModelFile(arguments.model, layer) if arguments.model else None
    run = kd.plan_index if arguments.dry_run else kd.build_index
    account_log.disabled = True
    try:
        with shared.cluster(arguments) as client:
            outcome = run(
                kd.Files(arguments.source),
                arguments.store,
                client=client,
                device=arguments.device,
                **options,
            )
    finally:
        account_log.disabled = False
    if isinstance(outcome, kd.Index):
        shared.show_index(outcome.info(), arguments)
    else:
        shared.show(outcome._asdict(), arguments)
