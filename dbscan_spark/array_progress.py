"""The `progress` argument of the array functions."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dbscan_spark.errors import ParameterError
from dbscan_spark.kernel.tasks import ProgressCallback, report_progress

_REFRESH_SECONDS = 0.2


@contextmanager
def show_progress(progress: bool | ProgressCallback) -> Iterator[None]:
    """Report the kernel's progress to a callback, or if `progress` is True on a line of stderr."""
    if not isinstance(progress, bool) and not callable(progress):
        raise ParameterError(
            f"progress must be True, False or a function of (step, fraction), got {progress!r}"
        )
    start_time, next_refresh = time.monotonic(), 0.0

    def print_progress(step_name: str, fraction: float) -> None:
        nonlocal next_refresh
        if (elapsed := time.monotonic() - start_time) >= next_refresh or fraction == 1:
            next_refresh = elapsed + _REFRESH_SECONDS
            line = f"\r{step_name:<9} {fraction:4.0%} after {elapsed:.0f} s"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        with report_progress(print_progress if progress is True else progress or None):
            yield
    finally:
        if next_refresh:
            print(file=sys.stderr)
