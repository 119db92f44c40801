"""Write an example as Parquet: two spirals, a ring around a blob, and two more blobs, in noise.

With eps 0.3 and min_samples 20, the default 100,000 rows give those six shapes as clusters.
"""

import argparse

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def generate_example(row_count: int) -> np.ndarray:
    """Return (row_count, 2) points in random order. They are computed as complex numbers."""
    rng = np.random.default_rng(0)
    unit_size = row_count // 20

    def sample_offsets(count: int, deviation: float) -> np.ndarray:
        return deviation * (rng.normal(size=count) + 1j * rng.normal(size=count))

    angle = np.sqrt(rng.uniform(2**2, 11**2, 10 * unit_size))  # evenly along the curve
    spirals = rng.choice([-0.9, 0.9], len(angle)) * angle * np.exp(1j * angle)
    shapes = [
        12 + 12j + spirals + sample_offsets(len(angle), 0.2),
        31
        + 17j
        + 5 * np.exp(2j * np.pi * rng.random(4 * unit_size))
        + sample_offsets(4 * unit_size, 0.2),
        *(center + sample_offsets(unit_size, 0.6) for center in (31 + 17j, 28 + 5j, 35 + 5j)),
    ]
    noise_count = row_count - sum(map(len, shapes))
    points = np.concatenate(
        [*shapes, rng.uniform(0, 40, noise_count) + 24j * rng.random(noise_count)]
    )
    return rng.permutation(np.column_stack([points.real, points.imag]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--rows", type=int, default=100_000)
    arguments = parser.parse_args()
    x, y = generate_example(arguments.rows).T
    pq.write_table(pa.table({"id": np.arange(len(x)), "x": x, "y": y}), arguments.path)
