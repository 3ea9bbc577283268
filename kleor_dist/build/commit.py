"""Publishing a version, unless the current one is the same."""

from msgspec.structs import replace

from kleor_dist.build.plan import StoreState
from kleor_dist.store import versions
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import BuildReport, Contents, Manifest
from kleor_dist.store.reruns import Rerun, record_rerun, touched_files


def commit(
    storage: Storage, store: StoreState, contents: Contents, report: BuildReport
) -> Manifest | None:
    """None if another writer came first."""
    base = store.manifest
    # A list of shards that was lost has none, and its version must not stand.
    if base and base.version + 1 == store.next_version and all(s.shards for s in base.shard_lists):
        touched = touched_files(base.contents, contents)
        if touched is not None:
            record_rerun(storage, base, Rerun(report=report, fingerprints=touched))
            return base if versions.read_history(storage).latest == base.version else None
    lists = base.shard_lists if base else ()
    # A file's name can be a person's. A manifest would keep it until a later change of the cases.
    lasting = replace(report, passed_over={})
    manifest = versions.publish(storage, store.next_version, contents, lasting, lists)
    if manifest and report.passed_over:
        record_rerun(storage, manifest, Rerun(report=report, fingerprints={}))
    return manifest
