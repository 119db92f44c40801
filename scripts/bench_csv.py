"""Time the job's CSV reader against Spark's own reader, which is given the schema.

Both deliver every column of a generated file to a sink that discards it. The job's time includes
finding the layout, checking every row and caching the result.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from pyspark.sql import DataFrame, SparkSession

from dbscan_spark.job.context import CommandContext
from dbscan_spark.job.settings import Settings


def generate_csv(path: Path, row_count: int, is_quoted: bool) -> str:
    random = np.random.default_rng(0)
    table = {
        "id": np.arange(row_count),
        "name": pa.array([f"device {i}" for i in range(1000)]).take(np.arange(row_count) % 1000),
        "x": random.uniform(-180, 180, row_count).round(6),
        "y": random.uniform(-90, 90, row_count).round(6),
    }
    options = pyarrow.csv.WriteOptions(quoting_style="needed" if is_quoted else "none")
    pyarrow.csv.write_csv(pa.table(table), path, options)
    return str(path)


def consume_rows(frame: DataFrame) -> None:
    frame.write.format("noop").mode("append").save()


def read_with_spark(spark: SparkSession, path: str) -> None:
    consume_rows(
        spark.read.csv(path, schema="id long, name string, x double, y double", header=True)
    )


def read_with_job(spark: SparkSession, path: str) -> None:
    with ExitStack() as cleanup:
        consume_rows(CommandContext(Settings(input=path, columns=("x", "y")), cleanup).read().frame)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--quoted", action="store_true", help="put quotes around the text column")
    arguments = parser.parse_args()
    spark = (
        SparkSession.builder.master("local[*]")
        .config(map={"spark.driver.memory": "4g", "spark.ui.enabled": "false"})
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        warm_up = generate_csv(Path(directory, "warm_up.csv"), 500_000, arguments.quoted)
        timed = generate_csv(Path(directory, "timed.csv"), arguments.rows, arguments.quoted)
        for name, reader in (("Spark", read_with_spark), ("job", read_with_job)):
            reader(spark, warm_up)
            started = time.perf_counter()
            reader(spark, timed)
            seconds[name] = time.perf_counter() - started
    spark.stop()
    times = ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items())
    print(f"{arguments.rows:,} rows: {times}, ratio {seconds['job'] / seconds['Spark']:.2f}")


if __name__ == "__main__":
    main()
