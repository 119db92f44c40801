"""`table:` outputs."""

import os
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest
from pyspark.errors import AnalysisException

from tests.job_runs import CLUSTERS, FLAGS, POINTS, command, get_clusters  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.slow
COMMENT = "it's ${not} a \\ variable"


@pytest.fixture
def database(spark, tmp_path):
    spark.sql(f"CREATE DATABASE job LOCATION '{tmp_path.as_uri()}/warehouse'")
    yield
    spark.sql("DROP DATABASE job CASCADE")


@pytest.fixture
def reject_sql(spark, monkeypatch):
    """Return a function after which the statements that match a predicate fail."""
    run_sql = type(spark).sql

    def patch_sql(is_rejected):
        def run_or_reject(self, query, *args, **kwargs):
            if is_rejected(query):
                raise AnalysisException("rejected by the catalog")
            return run_sql(self, query, *args, **kwargs)

        monkeypatch.setattr(type(spark), "sql", run_or_reject)

    return patch_sql


def list_tables(spark):
    return sorted(table.name for table in spark.catalog.listTables("job") if table.namespace)


def create_old_table(spark):
    """Create job.stops as an earlier run left it, with the user's comment and properties."""
    spark.sql(
        "CREATE TABLE job.stops USING orc PARTITIONED BY (day) COMMENT ? TBLPROPERTIES "
        "('dbscan_spark.written' = 'true', 'team' = 'geo') AS SELECT 99 AS id, 1 AS day",
        [COMMENT],
    )


def assert_metadata_is_kept(spark):
    assert spark.catalog.getTable("job.stops").description == COMMENT
    properties = dict(spark.sql("SHOW TBLPROPERTIES job.stops").collect())
    assert properties == {"dbscan_spark.written": "true", "team": "geo"}
    assert list_tables(spark) == ["stops"]


def test_tables_are_replaced_only_if_this_job_wrote_them(command, spark, database, tmp_path):
    spark.read.parquet(str(tmp_path / "in.parquet")).write.saveAsTable("job.points")
    command(f"cluster table:job.points table:job.stops {FLAGS} --where 'id < 3'")
    command(f"cluster table:job.points table:job.stops {FLAGS} --overwrite")
    assert get_clusters(spark.table("job.stops").toPandas()) == CLUSTERS
    assert "exists" in command(f"cluster in.csv table:job.stops {FLAGS}", 2).error
    result = command(f"cluster in.csv table:job.points {FLAGS} --overwrite", 2)
    assert "did not write the table" in result.error
    result = command(f"cluster table:job.stops table:spark_catalog.job.stops {FLAGS}", 2)
    assert "overlaps the input" in result.error
    assert list_tables(spark) == ["points", "stops"]


@pytest.mark.parametrize(
    ("can_rename", "is_partitioned"), [(True, False), (True, True), (False, True)]
)
def test_overwrite_by_three_part_name_keeps_comment_and_properties(
    command, spark, database, reject_sql, can_rename, is_partitioned
):
    create_old_table(spark)
    reject_sql(lambda query: "RENAME" in query and not can_rename)
    flags = f"{FLAGS} --overwrite {'--partition-by point_type' * is_partitioned}"
    command(f"cluster in.parquet table:spark_catalog.job.stops {flags}")
    assert get_clusters(spark.table("job.stops").toPandas()) == CLUSTERS
    assert spark.catalog.listColumns("job.stops")[-1].isPartition == is_partitioned
    assert_metadata_is_kept(spark)


@pytest.mark.parametrize("can_rename", [True, False])
def test_failed_publish_restores_the_old_table(command, spark, database, reject_sql, can_rename):
    create_old_table(spark)
    last_step = "RENAME TO `stops`" if can_rename else "`stops` SET TBLPROPERTIES"
    faults = [True]
    reject_sql(
        lambda query: (
            ("RENAME" in query and not can_rename)
            or (last_step in query and faults and faults.pop())
        )
    )
    result = command(f"cluster in.parquet table:job.stops {FLAGS} --overwrite", 2)
    assert "rejected by the catalog" in result.error and "] write" in result.log
    assert spark.table("job.stops").collect() == [(99, 1)]
    assert_metadata_is_kept(spark)


def test_unusable_table_is_rejected_before_reading(command, spark, database):
    create_old_table(spark)
    spark.sql("ALTER TABLE job.stops SET TBLPROPERTIES ('docs_url' = 'redacted by default')")
    for name, message in [
        ("job.stops", "'docs_url'"),
        ("missing.stops", "cannot create the table"),
    ]:
        result = command(f"cluster in.parquet table:{name} {FLAGS} --overwrite", 2)
        assert message in result.error and "] read" not in result.log
    assert list_tables(spark) == ["stops"]


def test_in_memory_catalog_under_spark_submit_is_rejected_before_reading(tmp_path):
    POINTS.to_parquet(tmp_path / "in.parquet")
    spark_home = Path(pyspark.__file__).parent
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SPARK_CONNECT")}
    environment |= {"SPARK_HOME": str(spark_home), "PYSPARK_DRIVER_PYTHON": sys.executable}
    submit = [
        spark_home / "bin/spark-submit",
        "--master",
        "local[1]",
        "-c",
        "spark.ui.enabled=false",
    ]
    script = Path(__file__).resolve().parents[2] / "jobs/cluster.py"
    arguments = [*submit, script, "in.parquet", "table:stops", *FLAGS.split()]
    process = subprocess.run(
        arguments, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    output = process.stdout + process.stderr
    assert process.returncode == 2 and "spark.sql.catalogImplementation=hive" in output, output
    assert "] read" not in output
