"""A spark-submit application that clusters the same points many times, with one fault each time.

A fault is TARGET:STEP, which kills a `python` worker or an `executor` during that step. Before the
last step, `kill-all` kills every executor, and `pause` idles. A fault may be followed by +scratch,
+packed, and +hdbscan to run that in place of `dbscan`. The application writes a JSON object from
each fault to "identical", "wrong", or the message of the error that it caused.
"""

import argparse
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from pyspark.sql import SparkSession

from dbscan_spark import DbscanError, RunLog, dbscan, dbscan_array, hdbscan, hdbscan_array
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.spark.runtime.steps import run_step

ROW_COUNT = 24_000
OPTIONS = {"eps": 1, "min_samples": 6, "max_tile_points": 5000}
HDBSCAN_OPTIONS = {"min_cluster_size": 20, "min_samples": 6, "max_tile_points": 5000}
NO_KILL = "no process was killed"
MAX_ATTEMPTS = 5  # a task can start and finish between two polls of its worker


class FaultInjector:
    def __init__(self, worker_pids: list[int], scratch: str) -> None:
        self.spark = SparkSession.builder.getOrCreate()
        self.context = self.spark.sparkContext
        self.context.setLogLevel("WARN")
        self.standalone_workers = [psutil.Process(pid) for pid in worker_pids]
        self.scratch = scratch
        # Every fourth row is a duplicate of one point, which has to be salted over several tiles.
        axes = [f"IF(id % 4 = 0, 0, pmod(xxhash64(id, {n}), 10000) / 100) x{n}" for n in range(2)]
        self.df = self.spark.range(0, ROW_COUNT, 1, 4).selectExpr("id", *axes)
        self.rows = np.array(self.df.collect())
        labels, is_core = dbscan_array(self.rows[:, 1:], **OPTIONS)
        self.expected = np.column_stack([np.arange(ROW_COUNT), labels, is_core])

    def run_with_fault(self, fault: str) -> str:
        name, *modes = fault.split("+")
        scratch = self.scratch if "scratch" in modes else None
        execution = ExecutionConfig(min_packed_values=0 if "packed" in modes else 10 * ROW_COUNT)
        if name.endswith(":merge"):  # a merge that fits on the driver has no task to kill
            execution = replace(execution, driver_bytes=60_000)
        check_result = self.check_hdbscan if "hdbscan" in modes else self.check_dbscan
        run = partial(self.run_clustering, check_result, scratch, execution)
        if name == "pause":
            return self.run_with_pause(run)
        if name == "kill-all":
            self.wait_for_executors()
            return run(self.kill_executors_before_label)
        target, step = name.split(":")
        attempts = (self.run_with_kill(target, step, run) for _ in range(MAX_ATTEMPTS))
        return next((outcome for outcome in attempts if outcome != NO_KILL), NO_KILL)

    def run_clustering(
        self, check_result, scratch: str | None, execution: ExecutionConfig, on_step
    ) -> str:
        options = {"scratch": scratch, "execution": execution, "log": RunLog(on_step=on_step)}
        try:
            return "identical" if check_result(options) else "wrong"
        except DbscanError as error:
            return str(error)

    def check_dbscan(self, options: dict) -> bool:
        result = dbscan(self.df, ["x0", "x1"], **OPTIONS, **options)
        with run_step(self.spark, options["log"], "label"):
            rows = result.selectExpr("id", "cluster", "point_type = 'core'").collect()
        return np.array_equal(sorted(rows), self.expected)

    def check_hdbscan(self, options: dict) -> bool:
        rows = hdbscan(self.df, ["x0", "x1"], **HDBSCAN_OPTIONS, **options).collect()
        expected = hdbscan_array(self.rows[:, 1:], **HDBSCAN_OPTIONS)
        return np.array_equal(sorted(rows), np.column_stack([self.rows, *expected]))

    def run_with_kill(self, target: str, step: str, run) -> str:
        self.wait_for_executors()
        kill_futures, step_ended = [], threading.Event()
        with ThreadPoolExecutor(1) as pool:

            def on_step(name: str) -> None:
                if name == step:
                    kill_futures.append(pool.submit(self.kill_process, target, step, step_ended))
                elif kill_futures:
                    step_ended.set()

            try:
                outcome = run(on_step)
            finally:
                step_ended.set()
        return outcome if outcome != "identical" or kill_futures[0].result() else NO_KILL

    def kill_process(self, target: str, step: str, step_ended: threading.Event) -> bool:
        """Kill once a job is active, and in the steps that use Python, once a worker is running."""
        while not step_ended.wait(0.002):
            if not self.context.statusTracker().getActiveJobsIds():
                continue
            for executor in self.list_executors():
                with suppress(psutil.NoSuchProcess):
                    for worker in (w for daemon in executor.children() for w in daemon.children()):
                        if step in ("plan", "label") or worker.status() == psutil.STATUS_RUNNING:
                            (executor if target == "executor" else worker).kill()
                            return True
        return False

    def kill_executors_before_label(self, step: str) -> None:
        if step == "label":
            for executor in self.list_executors():
                executor.kill()

    def run_with_pause(self, run) -> str:
        """Idle for long enough that dynamic allocation removes every executor that it may."""
        executor_states = []

        def on_step(name: str) -> None:
            if name == "label":
                deadline = time.monotonic() + 10
                while self.list_executors() and time.monotonic() < deadline:
                    time.sleep(0.25)
                executor_states.append("kept" if self.list_executors() else "removed")

        return f"{run(on_step)}, executors {executor_states[0]}"

    def list_executors(self) -> list[psutil.Process]:
        """Exclude the zombie child that a standalone worker's start script can leave."""
        executors = []
        for child in (child for worker in self.standalone_workers for child in worker.children()):
            with suppress(psutil.NoSuchProcess):
                if child.status() != psutil.STATUS_ZOMBIE:
                    executors.append(child)
        return executors

    def wait_for_executors(self) -> None:
        """Wait until both executors are registered and have a Python worker."""
        for _ in range(600):
            if self.context.defaultParallelism == 2 == len(self.list_executors()):
                self.context.range(4, numSlices=4).sum()
                if all(executor.children() for executor in self.list_executors()):
                    return
            time.sleep(0.2)
        raise TimeoutError("a killed executor was not replaced within 120 s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outcomes_path", type=Path)
    parser.add_argument("faults", nargs="+")
    parser.add_argument("--workers", type=int, nargs="+", required=True, metavar="PID")
    parser.add_argument("--scratch", required=True)
    arguments = parser.parse_args()
    injector, outcomes = FaultInjector(arguments.workers, arguments.scratch), {}
    for fault in arguments.faults:
        outcomes[fault] = injector.run_with_fault(fault)
        arguments.outcomes_path.write_text(json.dumps(outcomes, indent=1))
    injector.spark.stop()
