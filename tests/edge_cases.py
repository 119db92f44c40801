"""Small inputs that have broken other implementations, with results worked out from the layout."""

import math
from dataclasses import dataclass

import numpy as np

_KINDS = {"c": "core", "b": "border", ".": "noise"}


@dataclass(frozen=True)
class EdgeCase:
    points: np.ndarray
    options: dict
    labels: list[int]
    kinds: list[str]

    def check(self, labels: np.ndarray, is_core: np.ndarray) -> None:
        assert labels.tolist() == self.labels
        assert is_core.tolist() == [kind == "core" for kind in self.kinds]


def edge_case(points, labels: str, kinds: str, **options) -> EdgeCase:
    """One character a point. `labels`: a digit, or . for noise. `kinds`: c, b or . likewise."""
    points = np.array(points, np.float64).reshape(len(labels), -1)
    numbers = [-1 if label == "." else int(label) for label in labels]
    return EdgeCase(points, {"eps": 1.0} | options, numbers, [_KINDS[kind] for kind in kinds])


def on_line(*xs: float) -> list:
    return [(x, 0) for x in xs]


def _degrees(metres: float) -> float:
    return math.degrees(metres / 6_371_008.8)


def _gps(points, labels: str) -> EdgeCase:
    kinds = "".join("." if label == "." else "c" for label in labels)
    return edge_case(points, labels, kinds, eps=100, min_samples=2, metric="haversine")


_BRIDGE = [-1.75, -1.5, -1.25, -1, 0, 0.875, 1.25, 1.5, 1.75]

EDGE_CASES = {
    # cccc   b  cccc: the border is nearer the right clump, and must not join the two.
    "shared border": edge_case(on_line(*_BRIDGE), "000011111", "ccccbcccc", min_samples=4),
    "shared border across a corner": edge_case(
        [(x * 0.7, x * 0.7) for x in _BRIDGE], "000011111", "ccccbcccc", min_samples=4
    ),
    "tied border": edge_case(
        on_line(1.75, 1.5, 1.25, 1, 0, -1, -1.25, -1.5, -1.75),
        "111100000",
        "ccccbcccc",
        min_samples=4,
    ),
    # The middle point has no neighbour in its own cell, or in its tile when tiles are small.
    "core through far neighbours": edge_case(
        [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)], "00000", "cbbbb", min_samples=5
    ),
    "sparse tail": edge_case(
        on_line(-0.5, -0.5, -0.5, 0, 1, 2, 3), "00000..", "ccccb..", min_samples=4
    ),
    # The core at the origin needs the first point of each arm, and each is nearer its arm's core.
    "cluster smaller than min_samples": edge_case(
        [(0, 0)]
        + [(x * r, y * r) for x, y in [(-1, 0), (0, 1), (1, 0)] for r in (1, 1.5, 2.5, 2.5)],
        "1000022223333",
        "cbcbbbcbbbcbb",
        min_samples=4,
    ),
    "copies": edge_case([(2, 3)] * 5 + [(7, 3)] * 4, "00000....", "ccccc....", min_samples=5),
    "exactly eps apart": edge_case(
        [(0, 0, 0), (1, 1, 1), (2, 2, 2 + 1e-15)], "00.", "cc.", eps=math.sqrt(3), min_samples=2
    ),
    "huge extent": edge_case(
        on_line(-1e300, 0, 1e-9, 3e-9, 1e15, 1e15, 1e15 + 0.125, 1e300),
        ".00.11..",
        ".cc.cc..",
        eps=1e-9,
        min_samples=2,
    ),
    "far from the origin": edge_case(
        np.array(on_line(0, 1, 2, 3.125, 4.125)) + 1e15, "00011", "ccccc", min_samples=2
    ),
    "tiny eps": edge_case(
        np.array([(0, 0), (0.7, 0.7), (1.5, 1.5)]) * 1e-300, "00.", "cc.", eps=1e-300, min_samples=2
    ),
    "vast eps": edge_case(
        np.array([(0, 0), (0.7, 0.7), (1.5, 1.5)]) * 1e300, "00.", "cc.", eps=1e300, min_samples=2
    ),
    "signed zeros": edge_case(
        [(0.0, 5), (-0.0, 5), (-0.0, 9), (0.0, 9)], "0011", "cccc", min_samples=2
    ),
    "one dimension": edge_case([0, 1, 2, 4, 6, 7], "000.11", "ccc.cc", min_samples=2),
    "apart in z only": edge_case(
        [(1, 1, z) for z in (0, 0.5, 2, 2.5, 4)], "0011.", "cccc.", min_samples=2
    ),
    "apart on the 64th axis only": edge_case(
        [[1] * 63 + [z] for z in (0, 0.5, 2, 2.5, 4)], "0011.", "cccc.", min_samples=2
    ),
    "one row": edge_case([(1, 2)], ".", ".", min_samples=2),
    "all noise": edge_case(on_line(0, 2, 4, 6), "....", "....", min_samples=2),
    "singletons": edge_case(on_line(4, 0, 6, 2), "2031", "cccc", min_samples=1),
    # At latitude 60 a degree of longitude is half as long.
    "metres at latitudes 0 and 60": _gps(
        [(0, _degrees(m)) for m in (0, 99.99, 200)]
        + [(60, 2 * _degrees(m)) for m in (0, 99.99, 200)],
        "00.11.",
    ),
    "across 180": _gps(
        [(0, 180 - _degrees(m)) for m in (49, 150)] + [(0, _degrees(49) - 180)], "0.0"
    ),
    "at the poles": _gps(
        [
            (90 - _degrees(49), 0),
            (90 - _degrees(49), 180),
            (90 - _degrees(90), 90),
            (-90, 0),
            (-90, 77),
        ],
        "11.00",
    ),
    "manhattan": edge_case(
        [(0, 0), (0.5, 0.5), (1.125, 1)], "00.", "cc.", min_samples=2, metric="manhattan"
    ),
    "chebyshev": edge_case(
        [(0, 0, 0), (1, 1, 1), (2.125, 1, 1)], "00.", "cc.", min_samples=2, metric="chebyshev"
    ),
    "cosine": edge_case(
        [(1, 0), (1e200, 1e199), (1e-200, 0), (1, 1), (-1, 0)],
        "000..",
        "ccc..",
        eps=0.01,
        min_samples=2,
        metric="cosine",
    ),
    "decimal weights": edge_case(
        on_line(*[0] * 10, *[5] * 3, *[10] * 3, 15, 15.5, 20),
        "0000000000111222...",
        "cccccccccccccccc...",
        min_samples=1,
        weight=np.array([0.1] * 10 + [1 / 3] * 3 + [0.01, 0.29, 0.7, 0.5, 0.499999999, 0]),
    ),
    "same place, other times": edge_case(
        [(0, 0)] * 5,
        "11.00",
        "cc.cc",
        min_samples=2,
        time=np.array([90.0, 80, 21, 10, 0]),
        time_eps=10,
    ),
    "min_cluster_size counts borders": edge_case(
        on_line(*_BRIDGE), "....00000", "....bcccc", min_samples=4, min_cluster_size=5
    ),
}
