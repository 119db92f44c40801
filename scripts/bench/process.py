"""Run an implementation in a child process, and measure its time and memory from the parent."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import numpy as np
import psutil

from bench.case import Case

_POLL_SECONDS = 0.25
_SCRIPTS_DIRECTORY = Path(__file__).resolve().parents[1]
_DAEMON_MODULES = {"pyspark.daemon", "dbscan_spark.job.daemon"}


@dataclass(frozen=True)
class Implementation:
    name: str
    prepare_trial: Callable  # (case, output path) -> Trial
    is_peer: bool = False  # True if it does not use dbscan_spark
    reuses_process: bool = False  # one process, and so one Spark session, runs all its cases
    max_run_count: int = 3  # the fastest run is reported
    time_budget_seconds: float = 3.0  # no further run starts once the runs have taken this long
    max_row_count: float = float("inf")  # larger cases are skipped
    checkout: Path = _SCRIPTS_DIRECTORY.parent  # dbscan_spark is imported from here
    python: str = sys.executable


@dataclass
class Result:
    seconds: float | None = None
    failure: str | None = None
    loaded_bytes: int = 0  # the process, warm and with its input loaded
    peak_bytes: int = 0  # the process during its first run; under Spark, the Python driver
    worker_bytes: int = 0  # the largest Spark Python worker
    labels_path: Path | None = None
    details: dict = field(default_factory=dict)  # further table cells, by heading


class RunAborted(Exception):
    """The implementation failed or exceeded a limit. The message goes in the table."""


class ImplementationProcess:
    def __init__(self, implementation: Implementation, parent_directory: Path):
        self.implementation = implementation
        self.directory = Path(tempfile.mkdtemp(dir=parent_directory))
        self.log_path = parent_directory.parent / f"{implementation.name}.log"
        paths = [implementation.checkout, _SCRIPTS_DIRECTORY, os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "PYSPARK_PYTHON": implementation.python,
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_DIRS": str(self.directory),
        }
        self.pipe, child_pipe = Pipe()
        with child_pipe, self.log_path.open("a") as log:
            self.root = psutil.Popen(
                [implementation.python, "-m", __name__, str(child_pipe.fileno())],
                pass_fds=[child_pipe.fileno()],
                cwd=self.directory,  # Python imports from it first, so it must not be a checkout
                env=environment,
                stdout=log,
                stderr=log,
            )

    def measure_case(self, case: Case, timeout: float, memory_limit: float) -> Result:
        implementation, result, durations = self.implementation, Result(), []

        def send_request(*request):
            with contextlib.suppress(BrokenPipeError):  # the response reports a child's exit
                self.pipe.send(request)
            return self._wait_for_response(timeout, memory_limit, result)

        try:
            send_request("prepare", implementation.prepare_trial, case, self.directory / "output")
            for process in self._list_process_tree():
                reset_peak_memory(process)
            result.loaded_bytes, result.worker_bytes = self.root.memory_info().rss, 0
            for _ in range(implementation.max_run_count):
                durations.append(send_request("run"))
                result.peak_bytes = result.peak_bytes or get_peak_bytes(self.root)
                if sum(durations) >= implementation.time_budget_seconds:
                    break
            labels_path = Path(tempfile.mkdtemp(dir=self.directory.parent))
            has_labels, result.details = send_request("save labels", labels_path)
            result.seconds, result.labels_path = min(durations), labels_path if has_labels else None
        except RunAborted as error:
            result.failure = str(error)
        return result

    def close(self) -> None:
        for process in self._list_process_tree():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.root.wait()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _list_process_tree(self) -> list[psutil.Process]:
        try:
            return [self.root, *self.root.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []

    def _wait_for_response(self, timeout: float, memory_limit: float, result: Result):
        """Enforce the limits while waiting, and update `result.worker_bytes`."""
        deadline, is_ready = time.monotonic() + timeout, False
        while not is_ready:
            is_ready, total_bytes = self.pipe.poll(_POLL_SECONDS), 0
            for process in self._list_process_tree():
                with contextlib.suppress(psutil.Error, OSError):
                    total_bytes += process.memory_info().rss
                    if _DAEMON_MODULES.intersection(process.cmdline()):
                        result.worker_bytes = max(result.worker_bytes, get_peak_bytes(process))
            if total_bytes > memory_limit:
                raise RunAborted(f"over {memory_limit / 1e9:.0f} GB")
            if not is_ready and time.monotonic() > deadline:
                raise RunAborted(f"over {timeout:.0f} s")
        try:
            return self.pipe.recv()
        except EOFError, ConnectionError:
            print(f"{self.implementation.name} failed; see {self.log_path}", file=sys.stderr)
            raise RunAborted("failed") from None


def get_peak_bytes(process: psutil.Process) -> int:
    """Return the peak resident size on Linux, and the current resident size elsewhere."""
    status = Path(f"/proc/{process.pid}/status")
    match = status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text())
    return int(match[1]) * 1024 if match else process.memory_info().rss


def reset_peak_memory(process: psutil.Process) -> None:
    with contextlib.suppress(OSError):
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def _serve_requests(pipe: Connection) -> None:
    trial = output = None
    try:
        while True:
            match pipe.recv():
                case "prepare", prepare_trial, case, output_path:
                    trial = prepare_trial(case, output_path)
                    pipe.send(None)
                case ("run",):
                    output = None  # frees the previous run's memory
                    start_time = time.perf_counter()
                    output = trial.run()
                    pipe.send(time.perf_counter() - start_time)
                case "save labels", labels_path:
                    arrays = trial.extract_labels(output)
                    for name, values in zip(("labels", "is_core"), arrays or (), strict=False):
                        np.save(labels_path / name, values)
                    pipe.send((arrays is not None, trial.details))
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)  # a normal exit could wait for Spark's threads


if __name__ == "__main__":
    _serve_requests(Connection(int(sys.argv[1])))
