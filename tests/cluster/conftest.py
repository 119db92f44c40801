"""A standalone master and two workers on loopback, with no package and no home directory."""

import os
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
import pytest
from pyspark.find_spark_home import _find_spark_home

from tests.ports import find_free_port

ROOT = Path(__file__).resolve().parents[2]
_BIN = Path(_find_spark_home(), "bin")
_FAST_STARTUP_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@dataclass(frozen=True)
class Cluster:
    url: str
    worker_pids: list[int]
    python: Path  # the executors'; it has the libraries, but not the package
    directory: Path

    def submit_application(self, *arguments, **conf):
        """Run spark-submit with conf/cluster.properties, outside the checkout."""
        conf = {
            "spark.pyspark.python": self.python,
            "spark.pyspark.driver.python": sys.executable,
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "1g",
            "spark.driver.extraJavaOptions": _FAST_STARTUP_OPTIONS,
            "spark.executor.cores": 1,
            "spark.executor.memory": "600m",
            "spark.executor.extraJavaOptions": _FAST_STARTUP_OPTIONS,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.cores.max": 2,
            "spark.sql.shuffle.partitions": 2,
            "spark.ui.enabled": "false",
        } | conf
        command = [_BIN / "spark-submit", "--master", self.url]
        command += ["--properties-file", ROOT / "conf" / "cluster.properties"]
        command += [item for key, value in conf.items() for item in ("--conf", f"{key}={value}")]
        return subprocess.run(
            [*command, *map(str, arguments)],
            cwd=self.directory,
            env=os.environ | {"SPARK_HOME": str(_BIN.parent)},
            capture_output=True,
            text=True,
            timeout=1800,
        )


@pytest.fixture(scope="session")
def build_package(tmp_path_factory):
    """Run scripts/package.sh, once for each list of arguments, and return its output directory."""

    @cache
    def run_script(*arguments):
        directory = tmp_path_factory.mktemp("dist")
        env = os.environ | {"DIST": str(directory), "PYTHON": sys.executable}
        subprocess.run([ROOT / "scripts" / "package.sh", *arguments], env=env, check=True)
        return directory

    return run_script


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    (directory / "file").touch()
    (directory / "tmp").mkdir()
    inherited = ("JAVA_HOME", "NUMBA_CACHE_DIR", "SPARK_LOCAL_IP")
    env = {name: os.environ[name] for name in inherited if name in os.environ}
    env |= {
        "PATH": os.defpath,
        "HOME": directory / "file" / "home",  # not even root can create it
        "TMPDIR": directory / "tmp",
        "SPARK_HOME": _BIN.parent,
        "SPARK_LOCAL_DIRS": directory / "tmp",
        "SPARK_DAEMON_JAVA_OPTS": f"{_FAST_STARTUP_OPTIONS} -Dspark.master.rest.enabled=false",
    }

    with ExitStack() as cleanup:

        def start_daemon(name, class_name, ready_message, *arguments):
            log = directory / f"{name}.log"
            command = [_BIN / "spark-class", f"org.apache.spark.deploy.{class_name}"]
            command += ["--host", "127.0.0.1", "--webui-port", "0", *arguments]
            output = cleanup.enter_context(log.open("w"))
            process = subprocess.Popen(
                command, cwd=directory, env=env, stdout=output, stderr=output
            )
            cleanup.callback(_kill_process_tree, process)
            for _ in range(600):
                if ready_message in log.read_text() or process.poll() is not None:
                    break
                time.sleep(0.2)
            assert ready_message in log.read_text(), log.read_text()
            return process.pid

        port = find_free_port()
        url = f"spark://127.0.0.1:{port}"
        start_daemon("master", "master.Master", "elected leader", "--port", str(port))
        resources = ("--cores", "1", "--memory", "1g")
        worker_pids = [
            start_daemon(
                name,
                "worker.Worker",
                "Successfully registered",
                *resources,
                "--work-dir",
                name,
                url,
            )
            for name in ("first", "second")
        ]
        yield Cluster(
            url, worker_pids, _create_python_without_package(directory / "libraries"), directory
        )


def _create_python_without_package(directory):
    """A .pth file adds the libraries. It does not add the editable install among them."""
    venv.create(directory, symlinks=True)
    (site,) = directory.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "bin" / "python"


def _kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()
