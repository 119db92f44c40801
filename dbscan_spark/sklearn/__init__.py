"""`DBSCAN` and `HDBSCAN` as scikit-learn estimators. They run in memory, with no JVM."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "dbscan_spark.sklearn needs scikit-learn; install this package with its sklearn extra, "
        "or run: pip install scikit-learn",
        name="sklearn",
    )

from dbscan_spark.sklearn.dbscan import DBSCAN
from dbscan_spark.sklearn.hdbscan import HDBSCAN

__all__ = ["DBSCAN", "HDBSCAN"]
