"""Launch Spark's JVM with no credential on its command line or in its log."""

import json
import os
import shlex
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dbscan_spark.errors import DbscanError
from dbscan_spark.job.redact import redact_message
from dbscan_spark.spark.runtime import private_api

_STDERR = 2


def launch_jvm(properties: dict[str, str], secrets: list[str]) -> None:
    """Start the JVM with the Spark `properties`, and hide `secrets` in its standard error."""
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(java_home, "bin") if java_home else None):
        location = f"in JAVA_HOME ({java_home})" if java_home else "on the PATH"
        raise DbscanError(f"Spark needs Java 17 or 21, and there is no java {location}")
    with _pass_properties_file(properties), _redact_child_stderr(secrets):
        private_api.launch_jvm()


@contextmanager
def _pass_properties_file(properties: dict[str, str]) -> Iterator[None]:
    """Pass `properties` in a file of mode 0600, since any user can list a command line."""
    arguments = os.environ.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")
    with tempfile.NamedTemporaryFile("w", suffix=".properties") as file:
        for key, value in properties.items():
            if key.startswith("spark."):  # spark-submit prints a warning for any other key
                file.write(f"{key}={json.dumps(value)[1:-1]}\n")  # Java reads JSON's escapes
        file.flush()
        option = f"--extra-properties-file {shlex.quote(file.name)}"
        os.environ["PYSPARK_SUBMIT_ARGS"] = f"{option} {arguments}"
        try:
            yield
        finally:
            os.environ["PYSPARK_SUBMIT_ARGS"] = arguments


@contextmanager
def _redact_child_stderr(secrets: list[str]) -> Iterator[None]:
    """Give processes started in this context a standard error that a thread redacts."""
    read_descriptor, write_descriptor = os.pipe()
    original_stderr = os.dup(_STDERR)

    def copy_lines() -> None:
        with open(read_descriptor, errors="replace", newline="") as lines:
            for line in lines:
                os.write(original_stderr, redact_message(line, secrets).encode())

    thread = threading.Thread(target=copy_lines, daemon=True)
    thread.start()
    sys.stderr.flush()
    os.dup2(write_descriptor, _STDERR)
    os.close(write_descriptor)
    try:
        try:
            yield
        finally:
            os.dup2(original_stderr, _STDERR)
    except Exception:
        thread.join(timeout=5)  # the JVM's last lines explain why it did not start
        raise
