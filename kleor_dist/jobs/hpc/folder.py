"""The folder that holds one run's scripts, logs and keys."""

import re
import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from kleor_dist.errors import StorageError

DRIVER = "driver"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    job_file: Path

    @classmethod
    def plan(cls, job_file: Path, logs: str | None) -> "RunFolder":
        name = f"{job_file.stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        return cls(Path(logs or job_file.parent / "kleor-runs", name), job_file)

    @property
    def job_copy(self) -> Path:
        """The job as it was submitted, whatever becomes of its file while it waits."""
        return self.path / "job.toml"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def keys(self) -> Path:
        return self.path / "keys"

    @property
    def live_workers(self) -> Path:
        """Holds an empty file for each worker job that may be in the queue, named by its id."""
        return self.path / "live-workers"

    def script(self, name: str) -> Path:
        return self.path / f"{name}.sh"

    def log(self, name: str) -> Path:
        return self.path / f"{name}.log"

    def job_name(self, name: str) -> str:
        return re.sub(r"[^A-Za-z0-9_-]", "_", f"kleor-{self.job_file.stem[:40]}-{name}")

    def create(self) -> None:
        try:
            # Whoever could write here could change what runs.
            self.path.mkdir(0o755, parents=True)
            shutil.copyfile(self.job_file, self.job_copy)
        except OSError as error:
            raise StorageError(
                f"Cannot make {self.path}: {error.strerror}. Set batch.logs to a shared folder."
            ) from error
