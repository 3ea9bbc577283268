"""Job files: their schema, and reading one. docs/jobs.md explains each key."""

import os
import re
import tomllib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from dask.utils import parse_bytes
from msgspec import UNSET, Meta, Struct, UnsetType

from kleor_dist.build.options import BuildOptions
from kleor_dist.errors import InvalidInput, NotFound
from kleor_dist.jobs.batch import is_page
from kleor_dist.models.given import HUB_PREFIX
from kleor_dist.options import ColumnOrFile, Place, checked, options_of
from kleor_dist.query.options import ExplainFilesOptions
from kleor_dist.report.tables import table_format
from kleor_dist.store.fs import absolute

Count = Annotated[int, Meta(ge=1)]
OneLine = Annotated[str, Meta(pattern=r"\A[^\n\r]+\Z")]
# Each batch system quotes in its own way, so a value that goes into a directive must need none.
Word = Annotated[str, Meta(pattern=r"\A[\w.,:@/+][\w.,:@/+-]*\Z")]


class ModelPlace(Place):
    """Or `hf:`, and a pretrained model's name or folder."""


class Places(list[Place]):
    """One place or several."""


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    def keywords(self) -> dict[str, Any]:
        """The keys that the file sets. The function that takes them has the defaults."""
        return dict(msgspec.to_builtins(self, enc_hook=str))


def _section_of(declaration: type, name: str, **required: type) -> Any:
    """A section with a key for each of the options that can be written as text."""
    optional = [
        (key, option.text.toml_type | UnsetType, UNSET)
        for key, option in options_of(declaration).items()
        if option.text and key != "reset"  # A job file is complete in itself, so it always resets.
    ]
    return msgspec.defstruct(name, [*required.items(), *optional], bases=(Section,), frozen=True)


if TYPE_CHECKING:
    IndexStep = Section
    ExplainStep = Section
else:
    IndexStep = _section_of(BuildOptions, "IndexStep", source=Places)
    ExplainStep = _section_of(ExplainFilesOptions, "ExplainStep", queries=Places, out=Place)


class Model(Section, frozen=True):
    path: ModelPlace
    layer: str | int = "penultimate"


class Retention(Section, frozen=True):
    """The keywords of `gc`."""

    keep_days: Annotated[float, Meta(ge=0)] | None = None


class Cluster(Section, frozen=True):
    scheduler: str | None = None
    workers: Count | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    wait_minutes: Annotated[float, Meta(gt=0)] = 60.0


class Allocation(Section, frozen=True):
    """What one batch job asks for."""

    cores: Count = 2
    memory: str = "8GiB"
    gpus: Annotated[int, Meta(ge=0)] = 0
    walltime: Word = "01:00:00"
    queue: Word | None = None
    directives: tuple[OneLine, ...] = ()

    def __post_init__(self) -> None:
        try:
            plausible = self.memory_bytes >= 2**27
        except (ValueError, OverflowError):
            plausible = False
        if not plausible:
            raise InvalidInput(f'memory must be like "16GiB", not {self.memory!r}')

    @property
    def memory_bytes(self) -> int:
        return parse_bytes(self.memory)


class DriverJob(Allocation, frozen=True):
    requeues: Annotated[int, Meta(ge=0)] = 10


class WorkerJobs(Allocation, frozen=True):
    jobs: Count = 1
    host: Word | None = None
    interface: Word | None = None


class BatchSystem(Section, frozen=True):
    system: Literal["slurm", "pbs", "lsf", "sge"]
    account: Word | None = None
    parallel_environment: Word = "smp"  # Grid Engine's, for several cores of one node
    setup: tuple[str, ...] = ()
    logs: Place | None = None
    driver: DriverJob = DriverJob()
    workers: WorkerJobs | None = None


class Job(Section, frozen=True):
    store: Place
    version: Count | None = None
    source: Places | None = None
    classifier: Place | None = None
    imports: tuple[str, ...] = ()
    index: IndexStep | None = None
    model: Model | None = None
    explain: ExplainStep | None = None
    retention: Retention | None = None
    cluster: Cluster = Cluster()
    batch: BatchSystem | None = None

    def __post_init__(self) -> None:
        if not (self.index or self.explain or self.retention):
            raise InvalidInput("there is nothing to do; add [index], [explain] or [retention]")
        # Here, or a slip would show only after the queue and the build.
        _check_options("index", self.index, BuildOptions)
        _check_options("explain", self.explain, ExplainFilesOptions)
        if self.explain and not is_page(out := self.explain.keywords()["out"]):
            table_format(out)
        if self.model and not self.index:
            raise InvalidInput("[model] needs [index]; queries use the model in the store")
        if self.version and self.index:
            raise InvalidInput("version picks an old version to query, so it excludes [index]")
        if self.source and self.index:
            raise InvalidInput("source says where old cases have moved to; give index.source")
        if self.classifier and self.index:
            raise InvalidInput("classifier is for a job without [index]; give index.classifier")
        worker_jobs = self.batch.workers if self.batch else None
        if sum(map(bool, (self.cluster.scheduler, self.cluster.workers, worker_jobs))) > 1:
            raise InvalidInput("give one of cluster.scheduler, cluster.workers and [batch.workers]")
        if self.batch and self.cluster.device == "cuda" and not self.cluster.scheduler:
            name = "workers" if worker_jobs else "driver"
            if not getattr(self.batch, name).gpus:
                raise InvalidInput(f'device = "cuda" needs gpus in [batch.{name}]')


def _check_options(name: str, section: Section | None, declaration: type) -> None:
    for key, value in section.keywords().items() if section else ():
        try:
            checked(declaration, {key: value} if key in options_of(declaration) else {})
        except InvalidInput as error:
            raise InvalidInput(f"{str(error).removesuffix('.')} (in {name}.{key})") from None


def read_job(file: Path, copy: Path | None = None) -> Job:
    """The job in `file`, or in a copy of it that was taken earlier."""
    try:
        keys = tomllib.loads((copy or file).read_text("utf-8-sig"))
        return msgspec.convert(keys, Job, dec_hook=partial(_resolve, file.parent))
    except OSError as error:
        raise NotFound(f"Cannot read the job file {copy or file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{file} is not UTF-8, as TOML must be; save it so.") from error
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InvalidInput(f"{file}: {_in_toml_terms(str(error))}.") from error


def _resolve(folder: Path, kind: type, value: object) -> object:
    if kind is Places and isinstance(value, list) and value:
        return Places(Place(_resolve(folder, Place, each)) for each in value)
    if not (isinstance(value, str) and value):
        raise InvalidInput(f"expected a path or name in quotes, not {value!r}")
    if kind is ColumnOrFile and not value.endswith(".npy"):
        return ColumnOrFile(value)
    if kind is ModelPlace and value.startswith(HUB_PREFIX):
        own = folder / os.path.expanduser(value.removeprefix(HUB_PREFIX))
        is_folder = own.is_dir() or value.removeprefix(HUB_PREFIX).startswith(".")
        return ModelPlace(HUB_PREFIX + absolute(own) if is_folder else value)
    place = absolute(value if "://" in value else folder / os.path.expanduser(value))
    return Places([Place(place)]) if kind is Places else kind(place)


def _in_toml_terms(message: str) -> str:
    message = message.replace("Object contains unknown field", "unknown key")
    message = message.replace("Object missing required field", "missing key")
    message = re.sub(r"Expected `str` matching regex '.*'", "no blanks, quotes or $ here", message)
    return re.sub(r"\.? - at `\$\.(.*)`", r" (in \1)", message).removesuffix(".")
