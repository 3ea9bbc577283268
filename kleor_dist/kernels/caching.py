"""Keeping compiled kernels on disk, safely among processes and machines that share the folder."""

import pickle
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from kleor_dist.arrays import digest
from kleor_dist.log import log

_SOURCES = digest(*(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


@cache
def _announce_compiling() -> None:
    log.warning("Compiling a step that is new to this machine. It takes some seconds, only once.")


class KernelCache(FunctionCache):  # type: ignore[misc]
    """One checksummed file for each kernel, signature and processor, in Numba's choice of folder.

    Numba's own cache numbers its files, so two processes that save at once can swap their code.
    It also misses a change in a callee, and imports all of its compiler before it loads anything.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            checksum, _, payload = (
                self._path(signature, context.codegen()).read_bytes().partition(b" ")
            )
            if checksum == digest(payload).encode():
                return self._impl.rebuild(context, pickle.loads(payload))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path, payload = self._path(signature, compiled.codegen), dumps(self._impl.reduce(compiled))
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # A full home folder costs only time.
            try:
                draft.write_bytes(digest(payload).encode() + b" " + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = digest(_SOURCES, numba.__version__, str(signature), codegen.magic_tuple())
        return Path(self.cache_path, f"{self._impl.filename_base}.{key}.nbc")
