"""DBSCAN_TEST_CONNECT=1 runs the Spark tests through Spark Connect.
DBSCAN_TEST_ANSI=true or false overrides the Spark version's own ANSI mode.
"""

import os
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.ports import find_free_port

pytest.register_assert_rewrite("tests.frames", "tests.published", "tests.edge_cases")

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
CONNECT = os.environ.get("DBSCAN_TEST_CONNECT") == "1"
_SQL_SETTINGS = {"spark.sql.shuffle.partitions": "4"}
if ansi := os.environ.get("DBSCAN_TEST_ANSI"):
    _SQL_SETTINGS["spark.sql.ansi.enabled"] = ansi


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker("spark")


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data directory ../shared/data is absent")
    return directory


@pytest.fixture(scope="session")
def spark_context(tmp_path_factory):
    """The engine behind `spark`, so that a test can look inside it even under Connect."""
    from pyspark import SparkConf, SparkContext

    options = _SQL_SETTINGS | {
        "spark.master": "local[2]",
        "spark.app.name": "tests",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        # Short queries spend more on the optimising JIT than they win back.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    if CONNECT:
        options["spark.plugins"] = "org.apache.spark.sql.connect.SparkConnectPlugin"
        options["spark.connect.grpc.binding.address"] = "127.0.0.1"
        options["spark.connect.grpc.binding.port"] = str(find_free_port())
    context = SparkContext(conf=SparkConf().setAll(options.items()))
    yield context
    context.stop()


@pytest.fixture(scope="session")
def spark(spark_context):
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        builder = SparkSession.builder
        if CONNECT:
            from pyspark.sql.connect.session import SparkSession as RemoteSession

            port = spark_context.getConf().get("spark.connect.grpc.binding.port")
            builder = RemoteSession.builder.remote(f"sc://127.0.0.1:{port}")
            patch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
            # A real client has no JVM to fall back on.
            patch.setattr(type(spark_context), "_active_spark_context", None)
        session = builder.config(map=_SQL_SETTINGS).getOrCreate()
        assert ("connect" in type(session).__module__) == CONNECT
        yield session
        session.stop()


@pytest.fixture
def classic_context(spark):
    if CONNECT:
        pytest.skip("Spark Connect has no SparkContext")
    return spark.sparkContext


@pytest.fixture
def no_spark_job(spark_context):
    """A context manager that fails if Spark starts a job inside it."""

    @contextmanager
    def watch():
        scheduler = spark_context._jsc.sc().dagScheduler()
        before = scheduler.numTotalJobs()
        yield
        assert scheduler.numTotalJobs() == before, "a Spark job ran"

    return watch


@pytest.fixture
def make_frame(spark, tmp_path):
    """Arrays, as `dbscan_array` takes them, to a DataFrame of id, x0, x1, ... and the options."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    def build(points, **columns):
        axes = {f"x{axis}": values for axis, values in enumerate(np.transpose(points))}
        path = tmp_path / f"{uuid.uuid4()}.parquet"
        pq.write_table(pa.table({"id": np.arange(len(points))} | axes | columns), path)
        return spark.read.parquet(str(path))

    return build


@pytest.fixture
def dbscan_on_spark(make_frame):
    """`dbscan` with the arguments and the results of `dbscan_array`."""
    from dbscan_spark import dbscan
    from tests.frames import collect_labels

    def run(points, partitions=None, **options):
        arrays = {name: options[name] for name in ("weight", "by", "time") if name in options}
        df = make_frame(points, **arrays)
        df = df.repartition(partitions) if partitions else df
        columns = [name for name in df.columns if name.startswith("x")]
        return collect_labels(dbscan(df, columns, **options | {name: name for name in arrays}))

    return run


@pytest.fixture
def set_conf(spark):
    """A function that sets a session property until the end of the test."""
    keys = []

    def set_property(key, value):
        keys.append(key)
        spark.conf.set(key, value)

    yield set_property
    for key in keys:
        spark.conf.unset(key)
