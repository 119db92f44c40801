"""Seeded point sets for eps = 1, each hard in its own way at a few hundred points."""

import numpy as np


def make_clumps(rng, count, dimensions):
    """Gaussians of several widths along a diagonal, some overlapping, with a sparse fringe."""
    clump = rng.integers(6, size=count)
    centres = rng.uniform(-8, 8, (6, 1)) + rng.uniform(-3, 3, (6, dimensions))
    width = rng.choice([0.05, 0.5, 0.8, 1.5], 6)[clump] * rng.choice([1, 1, 1, 3], count)
    return (
        centres[clump] + width[:, None] * rng.normal(size=(count, dimensions))
    ) / dimensions**0.5


def make_lattice(rng, count, dimensions):
    """Many pairs exactly eps apart, tied borders and duplicates."""
    step = rng.choice([1, 0.5, 0.25, 0.1, 0.2])
    varied = min(dimensions, int(rng.integers(1, 7)))
    side = max(round((count / rng.choice([1, 2])) ** (1 / varied) / step * 0.9), 2)
    points = np.zeros((count, dimensions))
    axes = rng.permutation(dimensions)[:varied]
    points[:, axes] = (rng.integers(side, size=(count, varied)) - side // 2) * step
    return points


def make_trail(rng, count, dimensions):
    """A thin walk whose links are single pairs at about eps."""
    steps = rng.normal(size=(count, dimensions)) + rng.normal(size=dimensions)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    lengths = rng.choice(
        [0.1, 0.4, 1 - 1e-9, 1, 1 + 1e-9], (count, 1), p=[0.5, 0.3, 0.1, 0.05, 0.05]
    )
    return rng.permutation(np.cumsum(steps * lengths, axis=0))


def make_duplicates(rng, count, dimensions):
    locations = make_clumps(rng, count // 4 + 1, dimensions)
    return locations[
        np.minimum(rng.geometric(4 / len(locations) if count > 16 else 0.5, count), len(locations))
        - 1
    ]


def make_hot_spots(rng, count, dimensions):
    """Dense boxes in a row, about eps apart, with sparse points at the limit of their reach."""
    width = rng.choice([0.01, 0.3, 0.9]) / dimensions
    points = rng.uniform(0, width, (count, dimensions))
    gaps = 1 + width * rng.choice([0.7, 0.9, 1.0], 3)
    points[:, 0] += np.cumsum(gaps)[rng.integers(3, size=count)]
    away = rng.normal(size=points[::8].shape)
    away /= np.linalg.norm(away, axis=1, keepdims=True)
    points[::8] += away * rng.choice([1, 1 + width / 2, 2], (len(away), 1))
    return points


def make_scattered(rng, count, dimensions):
    """Clumps whose distances from the origin run from 1 to 1e18, where floats are coarse."""
    offsets = rng.choice([-1, 0, 1], (4, dimensions)) * 10.0 ** rng.integers(0, 19, (4, 1))
    return make_clumps(rng, count, dimensions) + offsets[rng.integers(4, size=count)]


SHAPES = (make_clumps, make_lattice, make_trail, make_duplicates, make_hot_spots, make_scattered)


def make_arcs(rng, count):
    """Three thin concentric arcs, 2 apart."""
    angle = np.linspace(0, 5, count)
    radius = 4 + 2 * (np.arange(count) % 3) + rng.uniform(-0.05, 0.05, count)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def make_globe_points(rng, count, eps, centre):
    """`clumps` as [lat, lon] around a centre, with eps metres for 1."""
    east, north = make_clumps(rng, count, 2).T * (eps / 6_371_008.8)
    lat, lon = np.radians(centre)
    # Turning a patch at (0, 0) up to the centre's latitude keeps its distances, even at a pole.
    x, y, z = np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)
    x, z = x * np.cos(lat) - z * np.sin(lat), x * np.sin(lat) + z * np.cos(lat)
    longitude = (np.degrees(np.arctan2(y, x) + lon) + 180) % 360 - 180
    return np.column_stack([np.degrees(np.arctan2(z, np.hypot(x, y))), longitude])


def make_random_options(rng, count, names):
    """Values for the named options among weight, by, time and min_cluster_size."""
    options = {}
    if "weight" in names:
        choices = [[0, 1, 2, 7], [0.1, 0.2, 0.7, 1], [1 / 3, 2 / 3], [0, 0, 0, 1e-9, 1, 1e300]]
        options["weight"] = rng.choice(np.array(choices[rng.integers(4)], np.float64), count)
    if "by" in names:
        options["by"] = rng.geometric(rng.choice([0.7, 0.2]), count)
    if "time" in names:
        time_eps = rng.choice([0, 1, 2.5])
        options["time"] = rng.integers(rng.choice([2, 8]), size=count) * 0.5 + rng.choice([0, 1e15])
        options["time_eps"] = time_eps
    if "min_cluster_size" in names:
        options["min_cluster_size"] = int(rng.choice([2, 6, 25]))
    return options
