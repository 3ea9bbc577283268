"""What an unattended job leaves for its reader."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kleor_dist.jobs.exits import INTERRUPTED, TERMINATED
from kleor_dist.log import log

Summary = dict[str, Any]
_STATUS = {0: "succeeded", INTERRUPTED: "interrupted", TERMINATED: "interrupted"}


def outcome(file: Path, code: int, error: str | None = None) -> Summary:
    status = _STATUS.get(code, "failed")
    return {"status": status, "exit_code": code, "error": error, "job": str(file)}


@contextmanager
def log_to_stderr() -> Iterator[None]:
    handler, level, propagate = logging.StreamHandler(), log.level, log.propagate
    layout = "%(asctime)s %(levelname)s %(message)s"
    handler.setFormatter(logging.Formatter(layout, "%Y-%m-%dT%H:%M:%S%z"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # Or a library that configures the root logger doubles each line.
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
