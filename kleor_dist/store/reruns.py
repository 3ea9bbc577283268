"""What a build leaves when it finds the current version right, and so makes no new one."""

from contextlib import suppress

from msgspec import Struct, field
from msgspec.structs import replace

from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import BuildReport, Contents, Manifest
from kleor_dist.store.receipts import read_receipt, rerun_receipt, write_receipt


class Rerun(Struct, frozen=True, kw_only=True):
    report: BuildReport = field(name="counts")
    fingerprints: dict[str, str]  # of source files that were touched, but still hold the same


def last_run(storage: Storage, manifest: Manifest) -> Rerun:
    """The latest build to end on this version, which may be the one that made it."""
    return read_receipt(storage, rerun_receipt(manifest), Rerun) or Rerun(
        report=manifest.build, fingerprints={}
    )


def record_rerun(storage: Storage, manifest: Manifest, rerun: Rerun) -> None:
    if rerun != last_run(storage, manifest):
        with suppress(OSError):  # The store is up to date without it, even on a full disk.
            write_receipt(storage, rerun_receipt(manifest), rerun)


def touched_files(old: Contents, new: Contents) -> dict[str, str] | None:
    """The fingerprints by which `new` differs from `old`; None if it differs by more."""
    before = {shard.file: shard.fingerprint for shard in old.shards}
    touched = {s.file: s.fingerprint for s in new.shards if s.fingerprint != before.get(s.file)}
    return touched if with_fingerprints(old, touched) == new else None


def with_fingerprints(contents: Contents, fingerprints: dict[str, str]) -> Contents:
    shards = (
        replace(shard, fingerprint=fingerprints[shard.file])
        if shard.file in fingerprints
        else shard
        for shard in contents.shards
    )
    return replace(contents, shards=tuple(shards))
