"""Implementations that cluster an array in memory, each on all cores.

Each function takes a case and an output path, loads the input, warms up, and returns a `Trial`.
Each imports its own library, so that no process has the memory or the threads of another library.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import Case

EARTH_RADIUS_M = 6_371_008.8
_WARM_UP_ROWS = 3000


@dataclass
class Trial:
    run: Callable[[], Any]  # the timed part
    extract_labels: Callable[[Any], tuple | None] = lambda result: result  # (labels, is_core)
    details: dict = field(default_factory=dict)  # further table cells; `run` may add some


def _warm_up_trial(cluster_points: Callable[..., tuple], case: Case) -> Trial:
    arrays = case.load_arrays()
    cluster_points(**{name: values[:_WARM_UP_ROWS] for name, values in arrays.items()})
    return Trial(lambda: cluster_points(**arrays))


def prepare_dbscan_array(case: Case, output_path: Path) -> Trial:
    from dbscan_spark import dbscan_array

    return _warm_up_trial(partial(dbscan_array, **case.options), case)


def prepare_first_call(case: Case, output_path: Path, *, is_cached: bool) -> Trial:
    """Imports and kernel loading are timed. Without `is_cached`, so is compiling."""
    if not is_cached:
        os.environ["NUMBA_CACHE_DIR"] = str(output_path)
    arrays = case.load_arrays()

    def run():
        from dbscan_spark import dbscan_array

        return dbscan_array(**arrays, **case.options)

    return Trial(run)


def prepare_pypi_dbscan(case: Case, output_path: Path) -> Trial:
    from dbscan import DBSCAN

    eps, min_samples = case.options["eps"], case.options["min_samples"]
    return _warm_up_trial(lambda points: DBSCAN(points, eps=eps, min_samples=min_samples), case)


def prepare_scikit_learn(case: Case, output_path: Path, *, algorithm: str = "auto") -> Trial:
    from sklearn.cluster import DBSCAN

    estimator_class = partial(DBSCAN, algorithm=algorithm, n_jobs=-1)
    return _warm_up_trial(partial(fit_estimator, estimator_class, case.options), case)


def prepare_intelex(case: Case, output_path: Path) -> Trial:
    from sklearnex.cluster import DBSCAN

    return _warm_up_trial(partial(fit_estimator, partial(DBSCAN, n_jobs=-1), case.options), case)


def fit_estimator(estimator_class: Callable, options: dict, points: np.ndarray) -> tuple:
    eps, metric = options["eps"], options["metric"]
    if metric == "haversine":
        points, eps = np.radians(points), eps / EARTH_RADIUS_M
    estimator = estimator_class(eps=eps, min_samples=options["min_samples"], metric=metric)
    estimator.fit(points)
    is_core = np.zeros(len(points), bool)
    is_core[estimator.core_sample_indices_] = True
    return estimator.labels_, is_core
