"""Running a job file unattended: a log as it goes, and a summary however it ends."""

import signal
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dask.config

from kleor_dist import __version__
from kleor_dist.api import build_index, diff, gc, open_index
from kleor_dist.errors import DamagedStore, KleorError, NotFound
from kleor_dist.execution.runners import WORKER_WAIT
from kleor_dist.jobs.batch import explain_files
from kleor_dist.jobs.clusters import connect
from kleor_dist.jobs.exits import Terminated, exit_code
from kleor_dist.jobs.hpc.folder import RunFolder
from kleor_dist.jobs.job_file import Job, read_job
from kleor_dist.jobs.summary import Summary, log_to_stderr, outcome
from kleor_dist.log import log
from kleor_dist.models.given import ModelFile
from kleor_dist.models.keras.runtime import import_custom_modules
from kleor_dist.store.fs import open_store
from kleor_dist.store.versions import read_history


def run_job(file: Path, folder: RunFolder | None = None) -> Summary:
    """Never raises. With the folder of a submission, runs the job as it was submitted."""
    started, steps = time.time(), Summary()
    with log_to_stderr():
        try:
            with _terminable():
                log.info("kleor_dist %s on %s runs %s", __version__, socket.gethostname(), file)
                job = read_job(file, folder.job_copy if folder else None)
                _run_steps(job, _cluster(job, file, folder), steps)
            ending = outcome(file, 0)
            log.info("Finished")
        except (Exception, KeyboardInterrupt, Terminated) as error:
            unforeseen = isinstance(error, Exception) and not isinstance(error, KleorError)
            message = repr(error) if unforeseen else str(error) or "Interrupted."
            log.error("%s", message, exc_info=unforeseen)
            ending = outcome(file, exit_code(error), message)
    stamp = datetime.fromtimestamp(started, UTC).isoformat(timespec="seconds")
    return ending | {"started": stamp, "seconds": round(time.time() - started, 1)} | steps


def _run_steps(job: Job, cluster: AbstractContextManager[Any], steps: Summary) -> None:
    """Each step is entered in `steps` as it ends, so that a failure still shows what was done."""
    import_custom_modules(job.imports)
    if job.index or job.explain:
        # Before the cluster, so that a mistyped store does not first wait for workers.
        if not job.index:
            open_index(job.store, version=job.version)
        with dask.config.set({WORKER_WAIT: 60 * job.cluster.wait_minutes}), cluster as client:
            _index_and_explain(job, client, steps)
    if job.retention:
        freed = gc(job.store, **job.retention.keywords())
        steps["retention"] = freed._asdict()
        if freed.postponed:
            log.warning("Freed nothing, as another build is running")
        else:
            log.info("Freed %d versions and %d bytes", len(freed.versions), freed.bytes)


def _index_and_explain(job: Job, client: Any, steps: Summary) -> None:
    where: dict[str, Any] = {"client": client, "device": job.cluster.device}
    if job.index:
        keys = job.index.keywords()
        log.info("Indexing %s", ", ".join(keys["source"]))
        model = ModelFile(job.model.path, job.model.layer) if job.model else None
        earlier = read_history(open_store(job.store)).kept[-1:]
        index = build_index(store=job.store, projection=model, reset=True, **keys, **where)
        steps["index"] = index.info()
        log.info(
            "Version %(version)d has %(rows)d cases; "
            "%(shards_projected)d shards projected, %(shards_reused)d reused",
            steps["index"],
        )
        for version in earlier:
            try:
                steps["changes"] = diff(job.store, version, index.version).summary()
            except (DamagedStore, NotFound) as error:  # The build may have been to repair it.
                log.warning("Cannot compare with version %d: %s", version, error)
    else:
        index = open_index(
            job.store, version=job.version, source=job.source, classifier=job.classifier, **where
        )
    if job.explain:
        keys = job.explain.keywords()
        log.info("Explaining %s", ", ".join(keys["queries"]))
        done = explain_files(index, **keys)
        steps["explain"] = {"out": keys["out"], "version": index.version} | done._asdict()
        log.info("Wrote the answers to %d queries to %s", done.queries, keys["out"])


def _cluster(job: Job, file: Path, folder: RunFolder | None) -> AbstractContextManager[Any]:
    if job.batch and job.batch.workers:
        from kleor_dist.jobs.hpc.fleet import batch_cluster

        return batch_cluster(job.batch, job.batch.workers, job.cluster.device, file, folder)
    return connect(job.cluster.scheduler, job.cluster.workers, job.cluster.device)


@contextmanager
def _terminable() -> Iterator[None]:
    """Unwind on SIGTERM, which is how every scheduler asks a job to stop."""

    def terminate(*_: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)  # A second would cut the cleaning short.
        raise Terminated("Stopped by SIGTERM; the next run resumes.")

    earlier = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
