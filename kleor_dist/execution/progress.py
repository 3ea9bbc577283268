"""Progress bars, shown only for long work that a person is watching."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kleor_dist.log import log

Advance = Callable[[int], object]
_DELAY_SECONDS = 1.0
_LOG_SECONDS = 60.0


@contextmanager
def progress(description: str, total: int, unit: str) -> Iterator[Advance]:
    """A bar on a terminal or in a notebook; elsewhere, a line in the log each minute."""
    if (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules:
        from tqdm import tqdm

        options = {"unit_scale": total > 9999, "leave": False, "delay": _DELAY_SECONDS}
        with tqdm(desc=description, total=total, unit=f" {unit}", **options) as bar:  # type: ignore[call-overload]
            yield bar.update
        return
    done, logged = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        if time.monotonic() - logged >= _LOG_SECONDS:
            logged = time.monotonic()
            log.info("%s: %d of %d %s", description, done, total, unit)

    yield advance
