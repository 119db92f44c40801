"""Rows that Spark can shuffle with its default heap can be clustered with it."""

import subprocess
import sys

import pytest

SCRIPT = """
from pyspark.sql import SparkSession
from dbscan_spark import dbscan

spark = SparkSession.builder.master("local[16]").config("spark.ui.enabled", "false").getOrCreate()
axes = (f"pmod(xxhash64(id, {axis}), 100000) / 100 AS x{axis}" for axis in range(2))
df = spark.range(1_050_000).selectExpr(*axes, "repeat(md5(string(id)), 32) AS text")
print(*dbscan(df, ["x0", "x1"], eps=1).selectExpr("count(*)", "sum(length(text))").first())
"""


@pytest.mark.slow
def test_long_strings_with_many_tasks(tmp_path, monkeypatch):
    monkeypatch.delenv("SPARK_CONNECT_MODE_ENABLED", raising=False)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True, cwd=tmp_path)
    assert output.split()[-2:] == [str(1_050_000), str(1_050_000 * 1024)]
