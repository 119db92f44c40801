"""Name a step in the run log and the Spark UI, and explain the failures that have a known fix."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.errors import PythonException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from dbscan_spark.errors import DbscanError, Option
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.runtime.private_api import list_error_causes
from dbscan_spark.spark.runtime.session import set_local_property


@contextmanager
def run_step(spark: SparkSession, log: RunLog, name: str) -> Iterator[None]:
    try:
        with set_local_property(spark, "spark.job.description", f"dbscan: {name}"), log.step(name):
            yield
    except DbscanError:
        raise
    except Exception as error:
        causes = list_error_causes(error)
        if any(cause.condition == "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND" for cause in causes):
            raise DbscanError(
                t"an executor was lost, and with it rows that were already clustered. Run again "
                t"with {Option('scratch')} set to a directory on shared storage"
            ) from error
        if isinstance(error, PythonException) and (message := _probe_executor_imports(spark)):
            raise DbscanError(message) from error
        raise


def _probe_executor_imports(spark: SparkSession) -> str | None:
    """Return why an executor cannot import the kernel, or None if it can."""

    def import_kernel() -> str | None:  # pickled by value, so it must use no name of this module
        try:
            __import__("dbscan_spark.kernel.compiler")
        except Exception as error:
            if getattr(error, "name", None) != "dbscan_spark":
                return str(error)
            return (
                "dbscan_spark is not installed on the executors. Install it there, or ship its "
                "wheel, renamed to .zip, with --py-files or an environment with --archives"
            )
        return None

    with suppress(Exception):  # the original error says more than a failed probe
        probe = F.udf(import_kernel, "string", useArrow=False)
        return spark.range(1, numPartitions=1).select(probe()).collect()[0][0]
    return None
