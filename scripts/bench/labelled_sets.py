"""Point sets with known groups, for scoring the automatic eps. The label -1 is noise."""

import numpy as np
import pandas as pd
from sklearn import datasets


def read_public_sets(public_data):
    paths = [*public_data.glob("labelled/*.parquet"), *public_data.glob("real/chameleon_*.csv")]
    for path in sorted(paths):
        table = (pd.read_csv if path.suffix == ".csv" else pd.read_parquet)(path)
        labels = table.pop("label").to_numpy()
        yield path.stem, table.to_numpy(float), labels


def generate_sets(generators, seeds):
    """Yield each generator's set for each seed. Odd seeds add uniform background noise."""
    for seed in seeds:
        for generator in generators:
            rng = np.random.default_rng([seed, *generator.__name__.encode()])
            parts = generator(rng, int(10 ** rng.uniform(2.7, 4)))
            points = np.vstack(parts)
            labels = np.arange(len(parts)).repeat(list(map(len, parts)))
            noise_count = int(len(points) * rng.uniform(0.03, 0.25)) * (seed % 2)
            margin = 0.1 * np.ptp(points, axis=0)
            box = points.min(axis=0) - margin, points.max(axis=0) + margin
            noise = rng.uniform(*box, (noise_count, points.shape[1]))
            name = f"{generator.__name__.removeprefix('make_')}-{seed}"
            yield name, np.vstack([points, noise]), np.append(labels, np.full(noise_count, -1))


def _draw_centers(rng, count, dimensions, min_distance):
    centers, side = np.zeros((1, dimensions)), min_distance * count ** (1 / dimensions)
    while len(centers) < count:
        center, side = rng.uniform(-0.7, 0.7, dimensions) * side, side * 1.0003
        if np.linalg.norm(centers - center, axis=1).min() >= min_distance:
            centers = np.vstack([centers, center])
    return centers


def _draw_ball(rng, size, dimensions, inner_radius=0.0):
    directions = rng.normal(size=(size, dimensions))
    radii = rng.uniform(inner_radius**dimensions, 1, (size, 1)) ** (1 / dimensions)
    return radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _draw_gaussians(rng, sizes, dimensions, min_distance):
    centers = _draw_centers(rng, len(sizes), dimensions, min_distance)
    return [rng.normal(c, 1, (size, dimensions)) for c, size in zip(centers, sizes, strict=True)]


def _split_by_label(points, labels):
    return [points[labels == label] for label in np.unique(labels)]


def make_moons(rng, size):
    noise, seed = rng.uniform(0.04, 0.1), rng.integers(2**31)
    return _split_by_label(*datasets.make_moons(size, noise=noise, random_state=seed))


def make_rings(rng, size):
    noise, seed = rng.uniform(0.03, 0.06), rng.integers(2**31)
    return _split_by_label(*datasets.make_circles(size, noise=noise, factor=0.5, random_state=seed))


def make_blobs(rng, size):
    count = rng.integers(2, 9)
    return _draw_gaussians(rng, [size // count] * count, rng.integers(2, 4), rng.uniform(6, 12))


def make_close_blobs(rng, size):
    count = rng.integers(4, 32)
    return _draw_gaussians(rng, [max(size // count, 60)] * count, 2, rng.uniform(4.5, 6))


def make_small_blobs(rng, size):
    return _draw_gaussians(rng, rng.integers(25, 80, size // 25), 2, rng.uniform(8, 14))


def make_unequal_blobs(rng, size):
    parts = _draw_gaussians(rng, 40 + rng.multinomial(size, rng.dirichlet([0.7] * 6)), 2, 10)
    return [(p - p.mean(axis=0)) * rng.uniform(0.5, 1.6) + p.mean(axis=0) for p in parts]


def make_disks(rng, size):
    centers = _draw_centers(rng, rng.integers(3, 10), 2, 2.4)
    radii = rng.uniform(0.4, 1, len(centers))
    sizes = 30 + (size * radii**2 / np.sum(radii**2)).astype(int)
    return [c + r * _draw_ball(rng, n, 2) for c, r, n in zip(centers, radii, sizes, strict=True)]


def make_spirals(rng, size):
    count, parts = rng.integers(2, 4), []
    for arm in range(count):
        radii = np.sqrt(rng.uniform(1, 50, max(size // count, 300)))
        angles = radii + 2 * np.pi * arm / count
        parts.append(rng.normal((radii * [np.cos(angles), np.sin(angles)]).T, 0.12))
    return parts


def make_bars(rng, size):
    count, gap = rng.integers(2, 6), rng.uniform(0.6, 1.5)
    corners = [(0, index * (1 + gap)) for index in range(count)]
    return [c + rng.uniform(0, (8, 1), (max(size // count, 250), 2)) for c in corners]


def make_vectors(rng, size):
    count = rng.integers(3, 12)
    return _draw_gaussians(rng, [min(size, 3000) // count] * count, rng.integers(5, 20), 12)


def make_ellipses(rng, size):
    centers = _draw_centers(rng, rng.integers(3, 12), 2, 12)
    shape = (size // len(centers), 2)
    rotations = np.linalg.qr(rng.normal(size=(len(centers), 2, 2))).Q
    return [c + rng.normal(0, (2, 0.6), shape) @ r for c, r in zip(centers, rotations, strict=True)]


def make_shells(rng, size):
    return [_draw_ball(rng, size // 3, 3), 3 * _draw_ball(rng, size, 3, 0.9)]


def make_waves(rng, size):
    count = rng.integers(2, 6)
    xs = rng.uniform(0, 12, (count, max(size // count, 200)))
    return [rng.normal(np.c_[x, np.sin(x) + 2 * row], 0.12) for row, x in enumerate(xs)]


def make_heavy_tails(rng, size):
    centers = _draw_centers(rng, rng.integers(3, 10), 2, 14)
    return [center + rng.standard_t(4, (size // len(centers), 2)) for center in centers]


def make_lattice_blobs(rng, size):
    side, step = rng.integers(2, 9), rng.uniform(5.5, 9)
    shape = (max(size // side**2, 50), 2)
    return [rng.normal(step * np.array(cell), 1, shape) for cell in np.ndindex(side, side)]


def make_mixed_shapes(rng, size):
    size = max(size // 5, 150)
    ring, disk = 3 * _draw_ball(rng, 2 * size, 2, 0.8), _draw_ball(rng, size // 2, 2)
    return [ring, disk, rng.uniform((4, -3), (5, 3), (size, 2)), rng.normal((8, 0), 0.6, (size, 2))]


def make_rounded_blobs(rng, size):
    return [np.round(part * 4) for part in _draw_gaussians(rng, [size // 5] * 5, 2, 8)]


def make_cubes(rng, size):
    centers = _draw_centers(rng, rng.integers(3, 8), 3, 2)
    return [center + rng.uniform(0, 1, (size // len(centers), 3)) for center in centers]


# The rule's constants were chosen on the public sets and on these.
TUNING_GENERATORS = (
    *(make_moons, make_rings, make_blobs, make_close_blobs, make_small_blobs),
    *(make_unequal_blobs, make_disks, make_spirals, make_bars, make_vectors),
)
# Never choose a constant on these.
HELD_OUT_GENERATORS = (
    *(make_ellipses, make_shells, make_waves, make_heavy_tails),
    *(make_lattice_blobs, make_mixed_shapes, make_rounded_blobs, make_cubes),
)
