"""The command in a process of its own, as a scheduler starts it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyspark
import pytest

from tests.job_runs import CLUSTERS, COUNTS, FLAGS, POINTS, command, get_clusters, snapshot_files  # noqa: F401

# ruff: noqa: F811
PROGRAM = [sys.executable, "-m", "dbscan_spark.job", "cluster"]
SPARK_HOME = Path(pyspark.__file__).parent
SPARK_SUBMIT = [
    SPARK_HOME / "bin" / "spark-submit",
    *("--master", "local[2]", "--conf", "spark.ui.enabled=false"),
    "--driver-java-options=-XX:TieredStopAtLevel=1",
    Path(__file__).resolve().parents[2] / "jobs" / "cluster.py",
]
CAPTURE = {"capture_output": True, "text": True}


@pytest.fixture
def environment():
    """The environment variables, without those of the test session's Spark Connect server."""
    excluded = ("SPARK_REMOTE", "SPARK_CONN")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(excluded)}
    return variables | {"SPARK_HOME": str(SPARK_HOME)}


@pytest.mark.slow
def test_spark_submit_runs_the_job(command, environment):
    arguments = ["in.parquet", "out", *FLAGS.split()]
    result = subprocess.run([*SPARK_SUBMIT, *arguments], env=environment, **CAPTURE)
    assert result.returncode == 0 and COUNTS in result.stdout, result.stdout + result.stderr
    assert get_clusters(pd.read_parquet("out")) == CLUSTERS


@pytest.mark.slow
def test_previous_output_survives_sigkill_during_write(spark, command, environment):
    command(f"cluster in.parquet out {FLAGS} --min-samples 9")
    previous_files = snapshot_files("out")
    pd.concat([POINTS] * 5000).to_parquet("many.parquet", index=False)
    arguments = f"many.parquet out {FLAGS} --overwrite --output-option maxRecordsPerFile=1"
    with subprocess.Popen(
        [*PROGRAM, *arguments.split()], env=environment, start_new_session=True
    ) as process:
        try:
            while not any(Path().glob(".out.staging-*/**/part-*")):
                assert process.poll() is None
                time.sleep(0.05)
            assert "another run" in command(f"cluster in.csv out {FLAGS} --overwrite", 2).error
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert snapshot_files("out") == previous_files

    command(f"cluster in.parquet out {FLAGS} --overwrite")
    assert get_clusters(pd.read_parquet("out")) == CLUSTERS
    assert not any(Path().glob(".*"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_local_session_exposes_no_secret_and_forks_from_one_thread(command, environment):
    """Spark compares the column with each secret, which proves that it received the values."""
    keys = [f"spark.my.{suffix}" for suffix in ("key", "uri", "pass", "auth")]
    POINTS.assign(word="hunter2").to_parquet("in.parquet")
    arguments = f"in.parquet out {FLAGS} --conf spark.driver.memory=1234m".split()
    arguments += [
        f"--conf={key}=${{SECRET}}" for key in [*keys, "spark.my.url", "fs.s3a.secret.key"]
    ]
    arguments += ["--where", " AND ".join(f"word = '${{{key}}}'" for key in keys)]
    environment["SECRET"] = "hunter2"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command_lines, daemon_thread_counts = set(), set()
    with psutil.Popen([*PROGRAM, *arguments], env=environment, **pipes) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for child in process.children(recursive=True):
                    command_lines.add(command_line := " ".join(child.cmdline()))
                    if "dbscan_spark.job.daemon" in command_line and child.children():
                        daemon_thread_counts.add(child.num_threads())
            time.sleep(0.1)
        output = process.stdout.read()
    assert output.endswith(COUNTS + "\n") and "Warning" not in output, output
    assert any("SparkSubmit" in line and "-Xmx1234m" in line for line in command_lines)
    assert not any("hunter2" in line for line in command_lines)
    assert daemon_thread_counts == {1}


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [PROGRAM, SPARK_SUBMIT], ids=["command", "spark-submit"])
def test_verbose_output_has_no_secret(command, environment, launcher):
    """The failed cast quotes the secret in a task's log record and in the exception."""
    arguments = f"in.parquet out {FLAGS} --verbose --conf spark.my.pass=${{SECRET}}".split()
    arguments += ["--where", "CAST(CONCAT('${spark.my.pass}', ' ', id) AS INT) > 0"]
    environment["SECRET"] = "hunter2"
    result = subprocess.run([*launcher, *arguments], env=environment, **CAPTURE)
    output = result.stdout + result.stderr
    assert result.returncode == 3 and "Traceback" in output and "'*** " in output, output
    assert "hunter2" not in output
    assert ("ERROR Executor" in output) == (launcher is PROGRAM)


@pytest.mark.slow
def test_invalid_master_exits_2(command, environment):
    arguments = f"in.parquet out {FLAGS} --master local[many]".split()
    result = subprocess.run([*PROGRAM, *arguments], env=environment, **CAPTURE)
    assert result.returncode == 2 and "local[many]" in result.stderr, result.stderr


def test_npy_to_npy_needs_no_java(command, environment):
    np.save("in.npy", POINTS[["x", "y"]].to_numpy().reshape(2, 4, 2))
    arguments = ["in.npy", "out.npy", "--eps", "1", "--min-samples", "3"]
    environment |= {"JAVA_HOME": "nowhere", "HADOOP_CONF_DIR": ""}
    output = subprocess.check_output([*PROGRAM, *arguments], env=environment, text=True)
    assert output == COUNTS + "\n"
    assert np.load("out.npy").tolist() == [CLUSTERS[:4], CLUSTERS[4:]]

    arguments = ["in.csv", "out.csv", *FLAGS.split()]
    result = subprocess.run([*PROGRAM, *arguments], env=environment, **CAPTURE)
    assert result.returncode == 1 and "Spark needs Java 17" in result.stderr
