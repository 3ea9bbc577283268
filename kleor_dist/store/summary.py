"""A version, described for people and scripts."""

from typing import Any

from msgspec.structs import asdict

from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import BuildCounts, Manifest
from kleor_dist.store.versions import read_history


def summarise(storage: Storage, manifest: Manifest, build: BuildCounts) -> dict[str, Any]:
    contents = manifest.contents
    return {
        "store": storage.url,
        "version": manifest.version,
        "created": manifest.created,
        "rows": contents.rows,
        "features": contents.shards[0].features.shape[1] if contents.shards else None,
        "distance": contents.distance,
        "projection": contents.projection.description if contents.projection else None,
        "source": list(contents.source),
        "shards": len(contents.shards),
        "partitions": len(contents.partitions),
        "bytes": sum(file.size for file in set(contents.files)),
        **asdict(build),
        "kept_versions": read_history(storage).kept,
    }
