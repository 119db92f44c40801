"""Compare an implementation's labels with those of `dbscan_array`."""

from pathlib import Path

import numpy as np

from bench.case import Case

SAME = "same"
WRONG = "WRONG"
_BRUTE_FORCE_ROW_COUNT = 5


def _load_labels(directory: Path) -> tuple[np.ndarray, np.ndarray]:
    labels, is_core = (np.load(directory / name, "r") for name in ("labels.npy", "is_core.npy"))
    return labels, is_core.astype(bool)


def count_clusters(directory: Path) -> int:
    return int(_load_labels(directory)[0].max()) + 1


def compare_labels(case: Case, expected_path: Path, actual_path: Path, *, is_peer: bool) -> str:
    """Describe the difference. Only a peer may number clusters and break ties differently."""
    expected, expected_core = _load_labels(expected_path)
    actual, actual_core = _load_labels(actual_path)
    if not is_peer:
        wrong_count = np.count_nonzero((actual != expected) | (actual_core != expected_core))
        return f"{WRONG} in {wrong_count:,} rows" if wrong_count else SAME
    differing_rows = np.flatnonzero(actual_core != expected_core)
    if len(differing_rows):
        detail = _verify_by_brute_force(case, differing_rows, expected_core)
        return f"{len(differing_rows):,} core flags differ{detail}"
    if noise_count := np.count_nonzero((actual < 0) != (expected < 0)):
        return f"{noise_count:,} noise flags differ"
    actual_ids, expected_ids = actual[actual_core], expected[actual_core]
    id_mapping = np.zeros(int(expected.max()) + 1, np.int64)
    id_mapping[expected_ids] = actual_ids
    is_consistent = (id_mapping[expected_ids] == actual_ids).all()
    is_injective = len(np.unique(id_mapping)) == len(id_mapping)
    return SAME if is_consistent and is_injective else "clusters differ"


def _verify_by_brute_force(case: Case, rows: np.ndarray, expected_core: np.ndarray) -> str:
    """Count the neighbours of a sample of `rows`, to find which core flag is right."""
    arrays, options = case.load_arrays("r"), case.options
    if options["metric"] != "euclidean" or len(arrays) > 1:
        return ""
    sample = rows[:: -(-len(rows) // _BRUTE_FORCE_ROW_COUNT)]
    for row in sample:
        distance = np.sqrt(sum((axis - axis[row]) ** 2 for axis in arrays["points"].T))
        is_core = np.count_nonzero(distance <= options["eps"]) >= options["min_samples"]
        if is_core != expected_core[row]:
            return f" (dbscan_array is {WRONG} in row {row})"
    return f" (brute force confirms dbscan_array in {len(sample)} of {len(sample)})"
