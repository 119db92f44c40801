"""Seeded random inputs for property tests. Set DBSCAN_TEST_SEEDS to try more."""

import os

import numpy as np
import pytest

from tests.shapes import SHAPES

SEEDS = range(int(os.environ.get("DBSCAN_TEST_SEEDS", "3")))
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.__name__)


def generate_seeds(*key):
    """A generator and a number of points for each seed. `key` gives each test its own inputs."""
    for seed in SEEDS:
        print("seed", seed)
        rng = np.random.default_rng([seed, *repr(key).encode()])
        yield rng, int(rng.integers(30, 400))
