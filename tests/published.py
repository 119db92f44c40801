"""Other people's expected results, from the public data directory."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

CASE_COUNT = 16


@dataclass(frozen=True)
class Published:
    points: np.ndarray
    options: dict
    facts: dict
    shared_borders: list[int]  # rows within eps of two clusters, where either is right

    def check(self, labels: np.ndarray, is_core: np.ndarray) -> None:
        expected = dict(self.facts)
        actual = {
            "labels": self._partition(labels),
            "core_rows": np.flatnonzero(is_core).tolist(),
            "n_clusters": labels.max() + 1,
            "noise": np.count_nonzero(labels < 0),
            "core_sizes": sorted(np.bincount(labels[is_core])),
        }
        if "labels" in expected:
            expected["labels"] = self._partition(np.array(expected["labels"]))
        if "core_sizes" in expected:
            expected["core_sizes"] = sorted(expected["core_sizes"])
        if sizes := expected.pop("sizes", None):
            moved = np.abs(np.sort(np.bincount(labels[labels >= 0])) - sorted(sizes)).sum() / 2
            assert moved <= len(self.shared_borders)
        assert {name: actual[name] for name in expected} == expected
        assert (labels[self.shared_borders] >= 0).all()

    def _partition(self, labels: np.ndarray) -> list[int]:
        """Labels renumbered by first appearance, without the shared borders."""
        names = {-1: -1}
        kept = np.delete(labels, self.shared_borders).tolist()
        return [names.setdefault(label, len(names) - 1) for label in kept]


def read_csv(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, engine="pyarrow")


def load_published(shared_data: Path, number: int) -> Published:
    cases = json.loads((shared_data / "published" / "results.json").read_text())
    assert len(cases) == CASE_COUNT
    case = cases[number]
    table = read_csv(shared_data / "published" / case["file"])
    facts = case["published"]
    if "label_column" in facts:
        facts["labels"] = table[facts.pop("label_column")].tolist()
    options = {"eps": case["eps"], "min_samples": case["min_samples"]}
    points = table[case["columns"]].to_numpy(np.float64)
    return Published(points, options, facts, case["shared_border_rows"])
