"""DBSCAN over pairs by brute force, and named graph shapes. Imports nothing from the product."""

import math
from itertools import combinations, pairwise


def compute_expected_graph_labels(
    ids, edges, *, eps=None, min_samples=5, weights=None, min_cluster_size=None
):
    """Return {id: (cluster, point_type)} for `edges` of (src, dst, distance)."""
    weights = weights or dict.fromkeys(ids, 1)
    neighbors = {vertex: {vertex: 0} for vertex in ids}
    for src, dst, distance in edges:
        if eps is None or distance <= eps:
            shortest = min(distance, neighbors[src].get(dst, math.inf))
            neighbors[src][dst] = neighbors[dst][src] = shortest

    def reaches_threshold(vertices, threshold):
        return math.fsum(weights[vertex] for vertex in vertices) >= threshold * (1 - 2.0**-51)

    cores = {vertex for vertex in ids if reaches_threshold(neighbors[vertex], min_samples)}
    roots = {}
    for start in sorted(cores):
        frontier = [start]
        while frontier:
            if (vertex := frontier.pop()) not in roots:
                roots[vertex] = start
                frontier += cores.intersection(neighbors[vertex])
    for vertex in set(ids) - cores:
        if candidates := [(d, other) for other, d in neighbors[vertex].items() if other in cores]:
            roots[vertex] = roots[min(candidates)[1]]

    clusters = {}
    for vertex, root in roots.items():
        clusters.setdefault(root, []).append(vertex)
    retained = [
        r for r in sorted(clusters) if reaches_threshold(clusters[r], min_cluster_size or 0)
    ]
    return dict.fromkeys(ids, (-1, "noise")) | {
        vertex: (cluster, "core" if vertex in cores else "border")
        for cluster, root in enumerate(retained)
        for vertex in clusters[root]
    }


def _make_clique(start, stop):
    return list(combinations(range(start, stop), 2))


# Each maps a random generator to pairs of vertices from 0.
GRAPH_SHAPES = {
    "chain": lambda rng: list(pairwise(range(60))),
    "cycle": lambda rng: list(pairwise([*range(30), 0])),
    "star": lambda rng: [(0, leaf) for leaf in range(1, 80)],
    "two hubs": lambda rng: [(hub, leaf) for hub in (0, 1) for leaf in range(2, 40)],
    "binary tree": lambda rng: [(child // 2, child) for child in range(1, 64)],
    "grid": lambda rng: [(v, v + step) for v in range(56) for step in (1, 8) if v % 8 < 7],
    "clique": lambda rng: _make_clique(0, 25),
    "barbell": lambda rng: [*_make_clique(0, 7), *_make_clique(8, 15), (6, 7), (7, 8)],
    "one repeated pair": lambda rng: [(0, 1), (1, 0)] * 10,
    "only loops": lambda rng: [(vertex, vertex) for vertex in range(5)] * 6,
    "random": lambda rng: rng.integers(150, size=(260, 2)).tolist(),
}


def generate_graph(rng):
    """Return a vertex count and the edges of all shapes, disjoint and with shuffled vertices.

    Some vertices are isolated, a third of the pairs occur twice, and distances tie often.
    """
    pairs, vertex_count = [], 0
    for make_shape in GRAPH_SHAPES.values():
        shape = make_shape(rng)
        pairs += [(a + vertex_count, b + vertex_count) for a, b in shape]
        vertex_count += max(map(max, shape)) + 3
    pairs += [pair[:: rng.choice([1, -1])] for pair in pairs if rng.random() < 1 / 3]
    shuffled = rng.permutation(vertex_count).tolist()
    distances = rng.choice([0.0, 0.25, 0.5, 0.75], len(pairs), p=[0.2, 0.3, 0.4, 0.1]).tolist()
    edges = [(shuffled[a], shuffled[b], d) for (a, b), d in zip(pairs, distances, strict=True)]
    return vertex_count, [edges[index] for index in rng.permutation(len(edges))]
