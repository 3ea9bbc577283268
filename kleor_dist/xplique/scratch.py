"""A temporary store, where the workers can see it."""

import os
import shutil
import tempfile
import weakref
from functools import partial
from pathlib import Path
from typing import Any

from kleor_dist.errors import ClusterError

remove = partial(shutil.rmtree, ignore_errors=True)


def remove_with(owner: object, folder: str) -> None:
    """A forked child has a copy of the owner, and must leave the folder to its parent."""
    process = os.getpid()
    weakref.finalize(owner, lambda: os.getpid() == process and remove(folder))


def make_folder(client: Any) -> str:
    """A cluster's nodes often share the working and home folders, and seldom the temporary one."""
    for parent in (tempfile.gettempdir(), Path.cwd(), Path.home()):
        try:
            folder = tempfile.mkdtemp(prefix="kleor-", dir=parent)
        except OSError:
            continue
        if client is None or all(client.run(Path(folder).is_dir).values()):
            return folder
        remove(folder)
    raise ClusterError(
        "The workers share no folder with this process; pass store=, on one that they do."
    )
