"""The Spark session of a command, started on first use."""

import atexit
import gc
import logging
import os
import sys
import threading
import warnings
from contextlib import ExitStack
from functools import cached_property
from importlib import import_module

from pyspark.sql import SparkSession

from dbscan_spark.errors import ParameterError
from dbscan_spark.job.jvm import launch_jvm
from dbscan_spark.job.local_session import PANDAS_WARNING, build_local_conf, start_python_worker
from dbscan_spark.job.redact import list_secrets
from dbscan_spark.job.settings import Settings
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.runtime.session import has_local_master

# Applied unless the user or the cluster sets them.
_SQL_DEFAULTS = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",  # parsed text is read only 3 times
    "spark.sql.legacy.codingErrorAction": "true",  # the CSV reader reports the row itself
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # zip=00710 keeps its zeros
}
_TIME_ZONE_KEY = "spark.sql.session.timeZone"


class Session:
    """`cleanup` stops a session that was started here, and restores the properties of any other."""

    def __init__(self, settings: Settings, cleanup: ExitStack, log: RunLog) -> None:
        if settings.master and settings.remote:
            raise ParameterError("--master and --remote are mutually exclusive")
        self._settings, self._log, self._is_owned = settings, log, False
        self._cleanup = cleanup.enter_context(ExitStack())  # unwinds after all that uses Spark
        self._remote = settings.remote or (not settings.master and os.environ.get("SPARK_REMOTE"))
        self._master = settings.master or settings.conf.get("spark.master")
        self._is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # by spark-submit

    @property
    def is_private(self) -> bool:
        """Whether Spark would be launched by this process and run on this machine only."""
        if self._is_submitted or self._remote or SparkSession.getActiveSession():
            return False
        return (self._master or "local").startswith("local")

    @property
    def version(self) -> str | None:
        """Spark's version, or None if the session has not been used."""
        return self.spark.version if "spark" in vars(self) else None

    @cached_property
    def spark(self) -> SparkSession:
        """The active session, or a new one, with the command's properties set."""
        is_private, user_conf = self.is_private, self._settings.conf
        if (spark := SparkSession.getActiveSession()) is None:
            with self._log.step("start Spark"):
                spark = self._start_spark()
        conf = {k: v for k, v in _SQL_DEFAULTS.items() if spark.conf.get(k, None) is None}
        conf[_TIME_ZONE_KEY] = self._settings.time_zone or "UTC"
        conf["spark.sql.timestampType"] = "TIMESTAMP_LTZ"  # TIMESTAMP_NTZ ignores a parsed offset
        for key, value in (conf | user_conf).items():
            if not (self._is_owned and key in user_conf):  # else it was set at startup
                self._set_property(spark, key, value)
        if is_private:
            self._cleanup.callback(start_python_worker(spark).join)
        return spark

    def set(self, key: str, value: str) -> None:
        """Set a Spark property for the rest of this run."""
        self._set_property(self.spark, key, value)

    def _set_property(self, spark: SparkSession, key: str, value: str) -> None:
        previous_value = spark.conf.get(key, None)
        try:
            spark.conf.set(key, value)
        except Exception as error:
            if key == _TIME_ZONE_KEY:
                raise ParameterError(
                    f"--time-zone takes a zone such as Europe/Berlin, got {value!r}"
                ) from error
            if key in self._settings.conf:
                raise ParameterError(f"--conf: the running session rejects {key}") from error
            return  # serverless platforms allow few properties
        if self._is_owned:
            return
        if previous_value is None:
            self._cleanup.callback(spark.conf.unset, key)
        else:
            self._cleanup.callback(spark.conf.set, key, previous_value)

    def _build_startup_conf(self) -> dict[str, str]:
        settings = self._settings
        if self._remote:
            return {"spark.remote": str(self._remote)} | settings.conf
        conf = build_local_conf(settings) if self.is_private else {}
        if self._master:
            conf["spark.master"] = self._master
        if not self._is_submitted:
            conf["spark.app.name"] = "dbscan-spark"
            paths = (settings.input, settings.output, settings.summary, settings.changes)
            if any(str(path).startswith("table:") for path in paths):
                conf["spark.sql.catalogImplementation"] = "hive"  # in-memory is not persistent
        return conf | settings.conf

    def _start_spark(self) -> SparkSession:
        conf, secrets = self._build_startup_conf(), list_secrets(self._settings)
        if self.is_private:
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        warnings.filterwarnings("ignore", PANDAS_WARNING)
        # The JVM takes seconds to start, which is enough to import pandas and Numba.
        import_thread = threading.Thread(target=import_module, args=["dbscan_spark.api"])
        import_thread.start()
        try:
            if not (self._remote or self._is_submitted):
                launch_jvm(conf, secrets)
            spark = SparkSession.builder.config(map={**conf}).getOrCreate()
        finally:
            import_thread.join()
        self._is_owned = True
        self._cleanup.callback(spark.stop)
        atexit.register(gc.freeze)  # skips a slow garbage collection of Numba and pandas at exit
        for logger_name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            logging.getLogger(logger_name).disabled = True  # they print unredacted Java traces
        # The JVM of spark-submit writes its log directly, so it cannot be redacted.
        shows_log = self._settings.verbose and not (self._is_submitted and secrets)
        if not (shows_log or self._remote or "spark.log.level" in conf):
            spark.sparkContext.setLogLevel("OFF" if has_local_master(spark) else "WARN")
        return spark
