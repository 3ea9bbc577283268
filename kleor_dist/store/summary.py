"""A version, described for people and scripts."""

from typing import Any

import numpy as np
from msgspec.structs import asdict

from kleor_dist.log import account_log
from kleor_dist.schema.records import AMOUNTS
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.manifest import BuildReport, Contents
from kleor_dist.store.versions import read_history

_MOST_LISTED = 30
NO_CLASSES = (
    "Give each case's predicted class as targets (--target), or a model or classifier to "
    "predict them, or put images in a sub-folder for each class"
)


def summarise(catalog: Catalog, report: BuildReport) -> dict[str, Any]:
    manifest, contents = catalog.manifest, catalog.contents
    facts = {
        "store": catalog.storage.url,
        "version": manifest.version,
        "created": manifest.created,
        "source": list(contents.source),
        "shards": len(contents.shards),
        "partitions": len(contents.partitions),
        "bytes": sum(file.size for file in set(manifest.files)),
        "kept_versions": read_history(catalog.storage).kept,
        **asdict(report),
        "distance": contents.distance,
        "projection": contents.projection.description if contents.projection else None,
        "scaling": scaling_of(contents),
    }
    if contents.reading.image_shape:
        facts["image_shape"] = contents.reading.image_shape
    if contents.projection and contents.projection.preprocess:
        facts["preprocess"] = contents.projection.preprocess
    if contents.reading.resize:
        facts["resize"] = contents.reading.resize
    if contents.projection and contents.projection.pretrained:
        facts["revision"] = contents.projection.pretrained.revision
    if contents.classifier:
        facts["classifier"] = contents.classifier.description
    del facts["passed_over"], facts["changed_settings"]
    return facts | account(catalog, report)


def account(catalog: Catalog, report: BuildReport) -> dict[str, Any]:
    """What the data was taken to mean, and what was left out of it."""
    contents, schema = catalog.contents, catalog.contents.schema
    facts: dict[str, Any] = {
        "rows": contents.rows,
        "features": contents.shards[0].features.shape[1] if contents.shards else None,
    }
    if columns := schema.columns:
        facts |= {
            "columns": schema.names,
            "categorical": schema.categorical,
            "categories": {c.name: len(c.categories) for c in columns if c.is_category},
            "dates_and_times": [c.name for c in columns if c.kind.is_temporal],
            "missing_values": {c.name: c.missing for c in columns if c.missing},
            "weights": {c.name: c.weight for c in columns if c.weight != 1},
        }
    if schema.text:
        facts["text_column"] = schema.text
    classes = catalog.classes
    counts = (
        sorted(
            zip(catalog.named(np.array(classes.names)).tolist(), classes.counts, strict=True),
            key=lambda c: -c[1],
        )
        if classes
        else []
    )
    facts |= {
        "metadata": [column.name for column in schema.metadata],
        "thresholds": schema.thresholds,
        "class_count": len(counts),
        "classes": {str(name): count for name, count in sorted(counts[:_MOST_LISTED])},
        "left_out": schema.left_out | report.passed_over,
        "changed_settings": report.changed_settings,
        "notes": notes(catalog),
    }
    if skipped := catalog.skipped:
        named = zip(catalog.ids(list(skipped)).tolist(), skipped.items(), strict=True)
        facts["skipped"] = [f"{key} (row {row}): {why}" for key, (row, why) in named]
    return facts


def log_surprises(catalog: Catalog, report: BuildReport) -> None:
    """What a caller of `build_index` should hear of, even without asking for the account."""
    for change in report.changed_settings:
        account_log.warning("Changed %s.", change)
    # The user knows which columns they did not name.
    columns = {} if catalog.contents.reading.features else catalog.contents.schema.left_out
    if left_out := list((columns | report.passed_over).items()):
        listed = [f"{name} ({why})" for name, why in left_out[:_MOST_LISTED]]
        account_log.warning(
            "Left out %s%s.", ", ".join(listed), ", ..." * (len(left_out) > len(listed))
        )
    for note in notes(catalog):
        account_log.warning("Note: %s.", note)
    if report.rescaled_columns:
        names = ", ".join(report.rescaled_columns)
        account_log.warning(
            "The range, categories or weight of %s changed, so all partitions were rebuilt.", names
        )
    if catalog.skipped:
        account_log.warning(
            "Skipped %d of %d cases, which no search will find.", len(catalog.skipped), len(catalog)
        )


def notes(catalog: Catalog) -> list[str]:
    schema, classes = catalog.contents.schema, catalog.classes
    found = list(schema.notes)
    if classes is None and len(catalog):
        audit = ", and an audit by label" * bool(catalog.first_shard.labels)
        found.append(
            f"the cases have no classes, so only the method similar works{audit}. {NO_CLASSES}"
        )
    if classes and classes.look_like_amounts:
        found.append(
            f"most of the {len(classes.names):,} classes have one or two cases, so few queries "
            f"will have a semi-factual. {AMOUNTS.removesuffix('.')}"
        )
    if schema.repeated_ids:
        found.append(
            f"{schema.repeated_ids:,} cases have the id of an earlier one, as when a file "
            "is in the source twice"
        )
    if schema.minus_one_unlabelled:
        found.append("the label -1 means unlabelled; if it is a class, give the labels as text")
    return found


def scaling_of(contents: Contents) -> str:
    if contents.projection:
        return "left to the projection"
    return (
        "each column scaled by its range" if contents.schema.scaled else "values left as they are"
    )
