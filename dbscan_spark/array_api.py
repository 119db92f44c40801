"""`dbscan_array`: the same tiles, kernel and merge as the Spark job, on threads."""

import math
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import numpy as np

from dbscan_spark.array_input import (
    get_column_names,
    get_thread_count,
    make_invalid_points_error,
    read_points,
)
from dbscan_spark.array_progress import show_progress
from dbscan_spark.geometry_checks import check_eps
from dbscan_spark.kernel.grid import MAX_GRID_DIMENSIONS
from dbscan_spark.kernel.indexing import scatter_labels, sort_by_bucket
from dbscan_spark.kernel.tasks import ProgressCallback, report_progress, run_tasks
from dbscan_spark.metrics import Space
from dbscan_spark.params import Params
from dbscan_spark.runlog import Estimate, RunLog
from dbscan_spark.tiling.batch import InputPoints
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import FLAG_BITS, INVALID, decode_labels
from dbscan_spark.tiling.local_clustering import cluster_tile
from dbscan_spark.tiling.merge import MapFunction, make_exchange, merge_tiles
from dbscan_spark.tiling.messages import BoundaryPoints, Message
from dbscan_spark.tiling.planner import build_tile_tree, get_sample_size
from dbscan_spark.tiling.search import (
    choose_search,
    describe_quadratic_cost,
    estimate_pair_count,
    estimate_point_bytes,
)
from dbscan_spark.tiling.sparse import cluster_sparse_points, read_sparse_matrix
from dbscan_spark.tiling.tile_tree import TileTree
from dbscan_spark.times import get_time_radius

_TILE_POINTS = 500_000  # about what a processor's cache holds
_MIN_TILE_POINTS = 15_000
# With more halo copies than this for each row, threads do better sharing one tile, although one of
# them then builds its index alone.
_HALO_PER_THREAD, _MAX_HALO = 0.025, 0.2
_MIN_THREADED_VALUES = 60_000
_MIN_THREADED_BOUNDARY = 30_000  # with fewer points, threads mostly wait for the GIL
_CHUNK_ROWS = 250_000


def dbscan_array(
    points: Any,
    *,
    eps: float | str,
    min_samples: int = 5,
    metric: str | None = None,
    weight: Any = None,
    by: Any = None,
    time: Any = None,
    time_eps: float | str | timedelta | None = None,
    min_cluster_size: int | None = None,
    on_invalid: str = "error",
    max_tile_points: int | None = None,
    n_jobs: int | None = None,
    log: RunLog | None = None,
    progress: bool | ProgressCallback = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Cluster points in memory, with the same result as `dbscan`.

    Args:
        points: An (n, d) array or table of numbers, a column of n lists, or a SciPy sparse
            matrix, which is never densified.
        eps: The largest distance between neighbors. Under haversine it is meters, or a string
            such as "50m".
        min_samples: The total weight of neighbors, the point itself included, that makes a core.
        metric: "euclidean" (the default), "manhattan", "chebyshev", "cosine", or "haversine" on
            [lat, lon] in degrees.
        weight: n weights of 0 or more. Weight k is the same as k copies of the point.
        by: n group keys. Each group is clustered on its own.
        time: n dates, timestamps or numbers.
        time_eps: The largest time difference between neighbors: seconds, a timedelta or a string
            such as "15min" for dates and timestamps, and else a number in the unit of `time`.
        min_cluster_size: Clusters with less total weight become noise.
        on_invalid: "error" raises for a point with a missing or impossible value. "keep" gives it
            the label -2.
        max_tile_points: The target for the largest tile. It never changes the result.
        n_jobs: The number of threads. None and -1 use every CPU, -2 all but one, and so on.
        log: Receives the plan's estimate and the duration of each step.
        progress: True shows the progress of long steps on stderr. A function is called instead,
            with the step's name and its completed fraction.

    Returns:
        The int64 cluster of each point, where -1 is noise, and the mask of the core points.
    """
    params = Params(
        eps, min_samples, metric, time_eps, min_cluster_size, on_invalid, max_tile_points
    )
    params.check_time(time)
    thread_count = get_thread_count(n_jobs)
    matrix = None
    if hasattr(points, "tocsr"):  # SciPy's sparse types, without importing SciPy
        matrix, points = read_sparse_matrix(points, params.metric)
    inputs, ticks_per_second = read_points(
        points, params.metric, weight=weight, by=by, time=time, keep_float32=True
    )
    check_eps(params, get_column_names(points))
    time_radius = get_time_radius(params.time_eps, ticks_per_second)
    space = Space.from_metric(params.metric, params.eps, time_radius)
    config = ClusteringConfig(space, params.min_samples, params.min_cluster_size)

    is_valid = config.find_valid(inputs)
    if on_invalid == "error" and not is_valid.all():
        raise make_invalid_points_error(inputs, is_valid, params.metric, space.has_time)
    valid_points = inputs if is_valid.all() else inputs.take(is_valid)
    with show_progress(progress):
        if matrix is None:
            valid_labels, valid_is_core = _cluster_points(
                config, valid_points, params.max_tile_points, thread_count, log or RunLog()
            )
        else:
            valid_labels, valid_is_core = cluster_sparse_points(
                config, matrix[is_valid], valid_points, thread_count, log or RunLog()
            )
    if valid_points is inputs:
        return valid_labels, valid_is_core
    labels, is_core = np.full(len(inputs), INVALID), np.zeros(len(inputs), bool)
    labels[is_valid], is_core[is_valid] = valid_labels, valid_is_core
    return labels, is_core


def _cluster_points(
    config: ClusteringConfig,
    points: InputPoints,
    max_tile_points: int | None,
    thread_count: int,
    log: RunLog,
) -> tuple[np.ndarray, np.ndarray]:
    thread_count = thread_count if points.coordinates.size >= _MIN_THREADED_VALUES else 1
    with log.step("plan"):
        config = choose_search(config, points, len(points))
        tree = _plan_tiles(config, points, thread_count, max_tile_points)
        log.record_estimate(_make_estimate(config, tree, points, thread_count))
    # The threads either share the work within each tile, or each take whole tiles.
    shares_tiles = tree.tile_count == 1 or config.quantizer is not None
    tile_threads = thread_count if shares_tiles else 1
    labels, is_core = np.empty(len(points), np.int64), np.empty(len(points), bool)

    def map_tiles(function: Callable[[Any], Any], tasks: Iterable[Any]) -> list[Any]:
        if shares_tiles:
            return list(map(function, tasks))
        with report_progress(None):
            return run_tasks("tiles", function, list(tasks), thread_count)

    def cluster_rows(tile: int) -> tuple[np.ndarray, list[Message]]:
        return cluster_tile(config, tree, tile, points.take(tile_rows[tile]), tile_threads)

    def label_rows(tile: int) -> None:
        tile_labels, vertex_labels = results[tile][0], global_labels[tile]
        if tree.tile_count == 1:
            labels[:], is_core[:] = decode_labels(tile_labels, vertex_labels)
        else:
            decoded = decode_labels(np.arange(len(vertex_labels) << FLAG_BITS), vertex_labels)
            scatter_labels(tile_rows[tile], tile_labels, *decoded, labels, is_core)

    with log.step("cluster"):
        tile_rows = _partition_rows(config, tree, points, map_tiles)
        tiles = range(tree.tile_count)
        if shares_tiles:
            results = list(map(cluster_rows, tiles))
        else:
            results = run_tasks("cluster", cluster_rows, tiles, thread_count)
        log.tile_rows = [len(tile_labels) for tile_labels, _ in results if len(tile_labels)]
    with log.step("merge"):
        messages = [message for _, tile_messages in results for message in tile_messages]
        batch_rows = max_tile_points or _TILE_POINTS
        exchange = make_exchange(config, tree, messages, batch_rows, tile_threads)
        boundary_count = sum(len(m.body) for m in messages if isinstance(m.body, BoundaryPoints))
        is_threaded = boundary_count >= _MIN_THREADED_BOUNDARY
        global_labels = merge_tiles(exchange, messages, map_tiles if is_threaded else map)
        map_tiles(label_rows, tiles)
    return labels, is_core


def _make_estimate(
    config: ClusteringConfig, tree: TileTree, points: InputPoints, thread_count: int
) -> Estimate:
    row_count, width = points.coordinates.shape
    largest_tile, warning = round(tree.expected_rows.max()), None
    if config.quantizer is not None:
        pair_count = estimate_pair_count(points, row_count)
        cpu_seconds = pair_count * config.quantizer.seconds_per_pair
        warning = describe_quadratic_cost(pair_count, cpu_seconds, thread_count)
    return Estimate(
        rows=row_count,
        dimensions=width - config.space.has_time,
        tiles=tree.tile_count,
        largest_tile=largest_tile,
        halo_overhead=tree.halo_overhead,
        worker_bytes=largest_tile
        * estimate_point_bytes(config, width, points.coordinates.itemsize),
        warning=warning,
    )


def _plan_tiles(
    config: ClusteringConfig, points: InputPoints, thread_count: int, max_tile_points: int | None
) -> TileTree:
    space = config.space
    row_count, width = points.coordinates.shape

    def build_tree(tile_count: int) -> TileTree:
        size = min(row_count, get_sample_size(tile_count, width)) if tile_count > 1 else 0
        sample = points.take(np.random.default_rng(0).choice(row_count, size, replace=False))
        positions = config.compute_positions(sample)
        # Group codes are distinct already, so they serve as their own hash.
        return build_tile_tree(space, positions, sample.group, row_count, max(tile_count, 1))

    if max_tile_points:
        return build_tree(math.ceil(row_count / max_tile_points))
    if width - space.has_time <= MAX_GRID_DIMENSIONS:
        tiles_per_thread = max(2, math.ceil(row_count / _TILE_POINTS / thread_count))
        tile_count = min(tiles_per_thread * thread_count, row_count // _MIN_TILE_POINTS)
        while tile_count >= max(thread_count, 2):
            tree = build_tree(tile_count // thread_count * thread_count)
            if tree.halo_overhead <= min(_HALO_PER_THREAD * thread_count, _MAX_HALO):
                return tree
            tile_count //= 2
    return build_tree(1)


def _partition_rows(
    config: ClusteringConfig, tree: TileTree, points: InputPoints, map_chunks: MapFunction
) -> list[Any]:
    """Return the rows of each tile, as int32 indexes or a slice."""
    if tree.tile_count == 1:
        return [slice(None)]

    def partition_chunk(start: int) -> list[np.ndarray]:
        chunk = points.take(slice(start, start + _CHUNK_ROWS))
        positions = config.compute_positions(chunk)
        owners = tree.find_owners(positions, chunk.group, np.random.default_rng(start))
        rows, ends = np.empty(len(chunk), np.int32), np.zeros(tree.tile_count, np.int64)
        sort_by_bucket(owners, start, ends, rows)
        return np.split(rows, ends[:-1])

    chunks = list(map_chunks(partition_chunk, range(0, len(points), _CHUNK_ROWS)))
    return list(map_chunks(np.concatenate, zip(*chunks, strict=True)))
