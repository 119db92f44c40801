"""The size limits that select an execution path."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ExecutionConfig:
    """Size limits of a Spark run. None of them changes the labels.

    Attributes:
        tile_bytes: The memory that a Python worker is planned to use for the points of one task.
        driver_bytes: The most message bytes that the driver collects; twice as many if they only
            list clusters. A larger merge runs on Spark.
        min_task_values: The fewest coordinate values for which another task is scheduled.
        max_sample_values: The most coordinate values in the planner's sample.
        min_packed_values: Rows are packed if the input has at least this many coordinate values.
        max_packed_columns: Rows with more leaf columns than this are not packed.
        packed_row_bytes: The target size of one packed row.
        message_bytes: The target size of one serialized message. Larger ones are split.
        broadcast_model_bytes: The largest model that is sent whole to every scoring task; four
            times as much for high-dimensional vectors.
    """

    tile_bytes: int = 256 << 20
    driver_bytes: int = 64 << 20
    min_task_values: int = 100_000
    max_sample_values: int = 1 << 23
    min_packed_values: int = 200_000
    max_packed_columns: int = 16
    packed_row_bytes: int = 32 << 10  # a task that spills a checkpoint holds 100 rows on the heap
    message_bytes: int = 256 << 10
    broadcast_model_bytes: int = 16 << 20
