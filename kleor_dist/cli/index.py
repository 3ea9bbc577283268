"""`kleor index`."""

from argparse import ArgumentParser, Namespace
from typing import Any

import kleor_dist as kd
from kleor_dist.cli import options
from kleor_dist.errors import InvalidInput


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "index", index)
    add = parser.add_argument
    add(
        "source",
        nargs="+",
        metavar="SOURCE",
        help="files, folders or patterns: images, CSV, Parquet, tar, TFRecord, .npy, .npz, zarr",
    )
    options.add_store(parser)
    add("--model", metavar="M.keras", help="project the cases, and predict their classes")
    add("--layer", metavar="NAME", help="a name or index, logits, last_conv; default: penultimate")
    add("--target", metavar="COL", help="each case's class: a column, or a .npy file")
    add("--label", metavar="COL", help="ground truth, likewise")
    add("--id", metavar="COL", help="your own keys, likewise")
    add(
        "--distance",
        default="euclidean",
        metavar="D",
        help="euclidean (default), cosine, manhattan, chebyshev, or a Minkowski power",
    )
    add("--shard-rows", type=int, metavar="N", help="default: up to 32 MiB of cases")
    add(
        "--on-error",
        choices=("raise", "skip"),
        default="raise",
        help="skip: list an unreadable case, and leave it out of searches",
    )
    add("--allow-shrink", action="store_true", help="accept the loss of over half the cases")
    add("--dry-run", action="store_true", help="print what would be projected; write nothing")
    options.add_json(parser)
    _add_formats(parser)
    options.add_cluster(parser)


def _add_formats(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("tables").add_argument
    names: dict[str, Any] = {"type": _split, "action": "extend", "metavar": "COL,COL"}
    add("--features", **names, help="default: embeddings, or all but the id, label and target")
    add("--categorical", **names, help="columns of codes, which only match or differ")
    add("--no-scale", action="store_true", help="do not divide each column by its range")
    add = parser.add_argument_group("images").add_argument
    add(
        "--preprocess",
        choices=("none", "0-1", "imagenet"),
        help="the pixel range that the model was trained on; none is 0 to 255",
    )
    add("--image-size", type=size, metavar="HxW[xC]", help="default: the model's, or the first's")


def _split(names: str) -> list[str]:
    return names.split(",")


def size(text: str) -> list[int]:
    return [int(length) for length in text.lower().split("x")]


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
            features=arguments.features,
            categorical=arguments.categorical,
            scale=not arguments.no_scale,
            projection=projection,
            preprocess=arguments.preprocess,
            image_size=arguments.image_size,
            on_error=arguments.on_error,
            distance=arguments.distance,
            shard_rows=arguments.shard_rows,
            allow_shrink=arguments.allow_shrink,
            client=client,
            device=arguments.device,
        )
    options.show(outcome.info() if isinstance(outcome, kd.Index) else outcome._asdict(), arguments)
