"""A Python worker never writes while the JVM is still writing to it."""

import numpy as np
import pytest

from dbscan_spark.spark.runtime.spill import SpillBuffer
from dbscan_spark.spark.runtime.udf import run_in_worker
from dbscan_spark.tiling.batch import Points, rebatch


def stream_results(inputs):
    yield from (values * 2 for values in inputs)
    yield from (np.zeros(1), np.ones(1))


def stop_early(inputs):
    yield next(inputs)


@pytest.mark.parametrize("batch_rows", [100, 500_000], ids=["memory", "disk"])
@pytest.mark.parametrize("function", [stream_results, stop_early, list])
def test_results_are_ordered_and_follow_the_last_input(function, batch_rows):
    batches = [np.arange(start, start + batch_rows) for start in range(5)]
    inputs = iter(batches)
    results = run_in_worker(function, inputs)
    first = next(results)
    assert next(inputs, None) is None
    np.testing.assert_equal([first, *results], list(function(iter(batches))))


def test_spilled_batches_can_be_read_twice():
    with SpillBuffer(memory_bytes=100) as buffer:
        for values in np.split(np.arange(100), [3, 3, 60]):
            buffer.add(Points(coordinates=values))
        for _ in range(2):
            batches = [batch.coordinates for batch in rebatch(buffer, 25)]
            assert max(map(len, batches)) == 25
            assert np.concatenate(batches).tolist() == list(range(100))
