"""The inputs. Generated shapes keep their density as they grow, so time per row is comparable."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

# "points" is (n, d); "weight", "by" and "time" are (n,) and go to the option of that name.
Arrays = dict[str, np.ndarray]
METERS_PER_DEGREE = 111_195


@dataclass(frozen=True)
class Workload:
    """Either `generate_arrays(rng, size)`, or `columns` of a public `file`."""

    generate_arrays: Callable[[np.random.Generator, int], Arrays] | None = None
    file: str | None = None
    columns: slice | None = None
    eps: float = 1.0
    min_samples: int = 10
    metric: str = "euclidean"
    time_eps: float | None = None

    def load_arrays(self, size: int, seed: int, public_data: Path) -> Arrays:
        if self.generate_arrays:
            return self.generate_arrays(np.random.default_rng(seed), size)
        import pandas as pd

        path = public_data / "real" / self.file
        read_csv = partial(pd.read_csv, float_precision="round_trip")
        frame = (read_csv if path.suffix == ".csv" else pd.read_parquet)(path)
        points = frame.iloc[:, self.columns].dropna().to_numpy(np.float64)
        return {"points": np.ascontiguousarray(points)}


def _compute_box_side(size, dimensions, neighbor_count):
    """Return the side of a box in which uniform points have this many neighbours within 1."""
    unit_ball_volume = math.pi ** (dimensions / 2) / math.gamma(dimensions / 2 + 1)
    return (size * unit_ball_volume / neighbor_count) ** (1 / dimensions)


def generate_uniform(rng, size, dimensions):
    """About half the points are core, which maximizes the neighbour counting."""
    return {"points": rng.uniform(0, _compute_box_side(size, dimensions, 9), (size, dimensions))}


def generate_towns(rng, size, dimensions):
    """Zipf-sized Gaussians with about 100 neighbours at each centre, and 10% background."""
    side = _compute_box_side(size, dimensions, 1)
    fractions = 1 / np.arange(1, max(size // 2000, 2) + 1)
    fractions /= fractions.sum()
    deviations = _compute_box_side(fractions * size, dimensions, 100) / math.sqrt(2 * math.pi)
    town = rng.choice(len(fractions), size, p=fractions)
    points = rng.standard_normal((size, dimensions))
    points *= deviations[town, None]
    points += rng.uniform(0, side, (len(fractions), dimensions))[town]
    background = np.flatnonzero(rng.random(size) < 0.1)
    points[background] = rng.uniform(0, side, (len(background), dimensions))
    return {"points": points}


def generate_roads(rng, size, dimensions):
    """Straight lines 100 long and 0.1 wide."""
    count = max(size // 1000, 1)
    direction = rng.standard_normal((count, dimensions))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    road = rng.integers(count, size=size)
    points = rng.uniform(0, _compute_box_side(size, dimensions, 0.1), (count, dimensions))[road]
    points += direction[road] * rng.uniform(0, 100, (size, 1))
    return {"points": points + rng.normal(0, 0.1, (size, dimensions))}


def generate_vectors(rng, size, dimensions):
    """Clusters of about 250 whose members are about 1 apart, and 5% noise."""
    centers = rng.normal(0, 4, (max(size // 250, 1), dimensions))
    points = centers[rng.integers(len(centers), size=size)] + rng.normal(size=(size, dimensions))
    points[::20] = rng.normal(0, 4, points[::20].shape)
    return {"points": points / math.sqrt(2.2 * dimensions)}


def generate_towns_gps(rng, size):
    """Towns at 45 degrees north, with 50 m for 1."""
    degrees = generate_towns(rng, size, 2)["points"] * (50 / METERS_PER_DEGREE)
    return {"points": degrees * [1, math.sqrt(2)] + [45, 5]}


def generate_towns_weighted(rng, size):
    return generate_towns(rng, size, 2) | {"weight": rng.uniform(0.5, 1.5, size)}


def generate_towns_grouped(rng, size):
    """Towns split into 100 squares with the same coordinates, one group each."""
    square, points = np.divmod(
        generate_towns(rng, size, 2)["points"], _compute_box_side(size, 2, 1) / 10
    )
    return {"points": points, "by": (square @ [1000, 1]).astype(np.int64)}


def generate_towns_timed(rng, size):
    return generate_towns(rng, size, 2) | {"time": rng.uniform(0, 3600, size)}


def generate_small_groups(rng, size):
    """Groups of about 5 rows."""
    return {"points": rng.uniform(0, 3, (size, 2)), "by": rng.integers(size // 5 + 1, size=size)}


def generate_mixed_groups(rng, size):
    """Small groups, and one that holds a third of the rows."""
    large_group_size = size // 3
    small = generate_small_groups(rng, size - large_group_size)
    points = np.vstack([small["points"], generate_towns(rng, large_group_size, 2)["points"]])
    return {"points": points, "by": np.append(small["by"], np.full(large_group_size, -1))}


def generate_duplicates(rng, size):
    return {"points": np.zeros((size, 2))}


def generate_hot_spots(rng, size):
    """Distinct points in a square of side 0.7, between squares just within and just beyond eps.

    A thousandth of the rows are sparse, and lie around them.
    """
    points = rng.uniform(0, 0.7, (size, 2))
    points[0::20, 0] += 1.69
    points[1::20, 0] -= 1.7001
    sparse = points[2::1000]
    sparse[:] = rng.uniform(-0.5, 0.5, sparse.shape) * _compute_box_side(len(sparse), 2, 2)
    return {"points": points}


def generate_ring(rng, size, dimensions, inner_radius, is_filled):
    """Half the rows on a circle or sphere, 1e-9 over eps from a concentric one or from a ball."""
    points = rng.standard_normal((size, dimensions))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    points[0::2] *= inner_radius + 1 + 1e-9
    points[1::2] *= inner_radius
    if is_filled:
        points[1::2] *= rng.random((size // 2, 1)) ** (1 / dimensions)
    return {"points": points}


_RINGS = {
    "ring-and-clump": partial(generate_ring, inner_radius=0.001, is_filled=True),
    "two-rings": partial(generate_ring, inner_radius=1, is_filled=False),
}
_SHAPES = {"uniform": generate_uniform, "towns": generate_towns, "roads": generate_roads}
WORKLOADS = {
    **{
        f"{name}-{dimensions}d": Workload(partial(generator, dimensions=dimensions))
        for dimensions in (2, 3)
        for name, generator in (_SHAPES | _RINGS).items()
    },
    **{f"vectors-{d}d": Workload(partial(generate_vectors, dimensions=d)) for d in (5, 32, 128)},
    "towns-gps": Workload(generate_towns_gps, eps=50, metric="haversine"),
    "towns-weighted": Workload(generate_towns_weighted),
    "towns-grouped": Workload(generate_towns_grouped),
    "towns-timed": Workload(generate_towns_timed, time_eps=900),
    "small-groups": Workload(generate_small_groups, min_samples=3),
    "mixed-groups": Workload(generate_mixed_groups, min_samples=3),
    "copies": Workload(generate_duplicates),
    "hot-spots": Workload(generate_hot_spots),
    "isprs": Workload(None, "isprs_city_site2.parquet", slice(3), 1.5, 8),
    "autzen": Workload(None, "autzen_trim.parquet", slice(3), 6, 10),
    "chameleon-t4": Workload(None, "chameleon_t4_8k.csv", slice(2), 10, 20),
    "chameleon-t7": Workload(None, "chameleon_t7_10k.csv", slice(2), 10, 12),
    "uber": Workload(None, "uber_nyc_2014_04.parquet", slice(2), 50, 50, "haversine"),
    "earthquakes": Workload(None, "earthquakes_1965_2016.csv", slice(2), 1e5, 10, "haversine"),
    "household": Workload(None, "household_power_7d.parquet", slice(7), 0.5, 10),
    "shuttle": Workload(None, "shuttle_9d.parquet", slice(9), 4.5, 10),
    "letter": Workload(None, "letter_16d.csv", slice(16), 2.9, 10),
    "pendigits": Workload(None, "pendigits_16d.csv", slice(16), 28.5, 10),
}
