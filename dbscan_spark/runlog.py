"""What a run reports about itself."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Estimate:
    """The expected size of a run, from a count and a sample.

    Attributes:
        rows: The number of input rows.
        dimensions: The number of coordinates of a point.
        tiles: The number of tiles.
        largest_tile: The expected number of rows in the largest tile.
        halo_overhead: Halo copies for each row, before any are pruned.
        worker_bytes: The peak memory of the Python worker that gets the largest tile.
        warning: Set if the work is expected to be quadratic.
    """

    rows: int
    dimensions: int
    tiles: int
    largest_tile: int
    halo_overhead: float
    worker_bytes: int
    warning: str | None = None


@dataclass
class ExecutionPath:
    """The choices that a run made. A field is None if the run had no such choice."""

    row_codec: Literal["identity", "packed"] | None = None
    materialization: Literal["checkpoint", "parquet"] | None = None
    halo_exchange: Literal["driver", "spark"] | None = None
    numbering: Literal["driver", "spark"] | None = None
    scoring: Literal["broadcast", "tiled", "two_pass"] | None = None


@dataclass
class RunLog:
    """Filled in by the run that it is passed to.

    Attributes:
        on_step: Called with the name of each step as it starts.
        seconds: The duration of each step.
        estimate: The plan's estimate.
        tile_rows: The number of valid rows in each non-empty tile.
        path: The execution path that was chosen.
    """

    on_step: Callable[[str], None] | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    estimate: Estimate | None = None
    tile_rows: list[int] = field(default_factory=list)
    path: ExecutionPath = field(default_factory=ExecutionPath)

    def record_estimate(self, estimate: Estimate) -> None:
        """Store a plan's estimate, and log any warning that it has."""
        self.estimate = estimate
        if estimate.warning:
            logging.getLogger("dbscan_spark").warning(estimate.warning)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Add the duration of the block to `seconds[name]`."""
        if self.on_step:
            self.on_step(name)
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started
