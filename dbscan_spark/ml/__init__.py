"""DBSCAN and HDBSCAN as pyspark.ml Estimators and Models. See docs/model.md."""

from dbscan_spark.ml.base_model import DBSCANSummary
from dbscan_spark.ml.estimator import DBSCAN
from dbscan_spark.ml.hdbscan import HDBSCAN, HDBSCANModel
from dbscan_spark.ml.metadata import ModelError
from dbscan_spark.ml.model import DBSCANModel

# Saved models and pipelines store class paths, so these must not depend on the file layout.
DBSCAN.__module__ = DBSCANModel.__module__ = __name__
HDBSCAN.__module__ = HDBSCANModel.__module__ = __name__

__all__ = ["DBSCAN", "HDBSCAN", "DBSCANModel", "DBSCANSummary", "HDBSCANModel", "ModelError"]
