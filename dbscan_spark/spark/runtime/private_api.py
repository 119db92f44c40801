"""Every use of PySpark's private attributes. Check this file when upgrading Spark.

The functions that take a session need a classic one; see `session.get_spark_context`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession


@dataclass(frozen=True)
class ErrorCause:
    """One exception in a chain of causes, in Python or in the JVM."""

    class_name: str  # qualified for a Java exception, as in java.io.EOFException
    message: str
    condition: str | None = None  # Spark's error condition, as in FAILED_READ_FILE.NO_HINT
    parameters: Mapping[str, str] = field(default_factory=dict)  # of the condition's message


def list_error_causes(error: BaseException) -> list[ErrorCause]:
    """Return `error` and its causes, outermost first.

    Spark Connect reports the class and the condition of the outermost JVM exception only.
    """
    causes = []
    current: BaseException | None = error
    while current is not None:
        java_error = getattr(current, "java_exception", None) or getattr(current, "_origin", None)
        try:
            causes += _list_java_causes(java_error) or [_describe_python_error(current)]
        except Py4JError, OSError:
            causes.append(ErrorCause(type(current).__name__, "the JVM has exited"))
        current = current.__cause__
    return causes


def _describe_python_error(error: BaseException) -> ErrorCause:
    if not isinstance(error, PySparkException):
        return ErrorCause(type(error).__name__, str(error))
    parameters = error.getMessageParameters() or {}
    message = getattr(error, "_message", None) or str(error)  # without the JVM's stack trace
    return ErrorCause(type(error).__name__, message, error.getCondition(), parameters)


def _list_java_causes(java_error: Any) -> list[ErrorCause]:
    causes = []
    while java_error is not None:
        has_condition = "getCondition" in dir(java_error)
        causes.append(
            ErrorCause(
                java_error.getClass().getName(),
                java_error.getMessage() or "",
                java_error.getCondition() if has_condition else None,
                dict(java_error.getMessageParameters()) if has_condition else {},
            )
        )
        java_error = java_error.getCause()
    return causes


def launch_jvm() -> None:
    """Start the JVM, without creating a SparkContext."""
    from pyspark import SparkContext  # absent from a Connect-only installation

    SparkContext._ensure_initialized()


def get_jvm(spark: SparkSession) -> Any:
    """Return the py4j view of the driver's JVM."""
    return spark._jvm


def get_hadoop_configuration(spark: SparkSession) -> Any:
    """Return Hadoop's Configuration, including the session's own properties."""
    return spark._jsparkSession.sessionState().newHadoopConf()


def release_checkpoint(checkpoint: DataFrame) -> None:
    """Free the blocks of a local checkpoint without waiting for garbage collection."""
    rdd = checkpoint._jdf.queryExecution().logical().rdd()
    checkpoint.sparkSession._jsparkSession.sparkContext().unpersistRDD(rdd.id(), False)


def run_shuffles(df: DataFrame) -> DataFrame:
    """Run all stages of `df` but the last. The result keeps its lineage, and has no statistics."""
    # Unlike `toRdd`, a lazy checkpoint sends the session's settings to the executors.
    checkpoint, session = df.localCheckpoint(eager=False), df.sparkSession._jsparkSession
    rdd = checkpoint._jdf.queryExecution().logical().rdd().dependencies().head().rdd()
    release_checkpoint(checkpoint)
    return DataFrame(session.internalCreateDataFrame(rdd, df._jdf.schema(), False), df.sparkSession)


def may_call_python(df: DataFrame) -> bool:
    """Return whether the query has a Python UDF, or computes an RDD, which could hide one."""
    plan = df._jdf.queryExecution().analyzed()
    patterns = get_jvm(df.sparkSession).org.apache.spark.sql.catalyst.trees.TreePattern
    leaves = plan.collectLeaves()
    return plan.containsPattern(patterns.PYTHON_UDF()) or any(
        leaf.nodeName().endswith("RDD") and not leaf.rdd().isCheckpointed()
        for leaf in map(leaves.apply, range(leaves.size()))
    )
